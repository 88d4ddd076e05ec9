"""An ASGI application, served on loopback for the length of a block."""

import socket
import threading
import time
from contextlib import contextmanager

import uvicorn


@contextmanager
def serving(make_app, port=0):
    """Serve `make_app(url)`, and give the URL."""
    with socket.create_server(("127.0.0.1", port)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        config = uvicorn.Config(make_app(url), log_config=None, ws="none", timeout_graceful_shutdown=0.1)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        while thread.is_alive() and not server.started:
            time.sleep(0.005)
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()
