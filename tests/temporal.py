"""A real Temporal server, for tests marked `services`. `shared_server().address` serves the whole session."""

import atexit
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest
from temporalio.client import Client


class Server:
    """Listens on loopback only. With a `file`, it keeps its runs over a restart."""

    def __init__(self, folder, file, settings):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.address, self._log, self._process = f"127.0.0.1:{port}", folder / "log", None
        self._program = shutil.which("temporal")
        assert self._program, "temporal is not on PATH. `make test-services` installs it."
        self._options = ["--headless", "--ip=127.0.0.1", f"--port={port}", "--log-level=error"]
        self._options += [f"--dynamic-config-value={name}={value}" for name, value in settings.items()]
        if file:
            self._options += [f"--db-filename={folder / 'temporal.db'}", "--sqlite-pragma=journal_mode=WAL"]

    def start(self):
        with self._log.open("a") as log:
            command = [self._program, "server", "start-dev", *self._options]
            self._process = subprocess.Popen(command, stdout=log, stderr=log)
        give_up = time.monotonic() + 60
        while self.command("operator", "namespace", "describe", "--namespace=default").returncode:
            assert self._process.poll() is None and time.monotonic() < give_up, self._log.read_text()
            time.sleep(0.2)

    def stop(self):
        """As a crash does."""
        if self._process is not None:
            self._process.kill()
            self._process.wait()

    async def new_namespace(self):
        """Its name. Run ids are unique only within one."""
        name, client = secrets.token_hex(6), await Client.connect(self.address)
        request = RegisterNamespaceRequest(namespace=name, workflow_execution_retention_period={"seconds": 86_400})
        await client.workflow_service.register_namespace(request)
        return name

    def command(self, *words):
        return subprocess.run([self._program, *words, f"--address={self.address}"], capture_output=True, text=True)


@contextmanager
def running_server(file=False, settings=None):
    """A server of the caller's own, which it may stop and start. `settings` are Temporal's dynamic configuration."""
    with tempfile.TemporaryDirectory(prefix="flowcore-temporal-") as folder:
        server = Server(Path(folder), file, settings or {})
        try:
            server.start()
            yield server
        finally:
            server.stop()


@cache
def shared_server():
    """Its histories are small, so that a short run has to continue as new. Its other limits are the usual ones."""
    stack = ExitStack()
    atexit.register(stack.close)
    limits = {"limit.historyCount.suggestContinueAsNew": 150, "history.timerProcessorMaxTimeShift": '"20ms"'}
    limits["history.workflowIdReuseMinimalInterval"] = '"0s"'  # Otherwise a short execution's next waits a second.
    limits["worker.perNamespaceWorkerCount"] = 0  # Otherwise the server polls for each test's namespace until the end.
    return stack.enter_context(running_server(settings=limits))
