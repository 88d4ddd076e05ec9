"""An ASGI application, served on loopback for the length of a block."""

import json
import socket
import threading
import time
from contextlib import contextmanager

import uvicorn
from starlette.requests import Request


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


def intercepted(app, answer):
    """`app`, but a POST for whose JSON body `answer` gives a response gets that, as from a gateway in front."""

    async def gateway(scope, receive, send):
        if scope.get("method") != "POST":
            return await app(scope, receive, send)
        body = await Request(scope, receive).body()
        unread = [{"type": "http.request", "body": body}]

        async def again():
            return unread.pop() if unread else await receive()

        await (answer(json.loads(body)) or app)(scope, again, send)

    return gateway
