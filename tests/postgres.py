"""A real PostgreSQL server, for tests marked `services`.

`from tests.postgres import postgres_url` gives a test the URL of an empty database of its own, which can
`CREATE EXTENSION vector`. One server serves the whole session.
"""

import atexit
import os
import pwd
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import psycopg
import pytest


class Server:
    """Listens on loopback only, and asks for a password."""

    def __init__(self, folder):
        self.password = secrets.token_hex(12)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self._folder = folder
        self._account = {}
        if os.geteuid() == 0:  # PostgreSQL does not run as root
            nobody = pwd.getpwnam("nobody")
            self._account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
        (folder / "password").write_text(self.password)
        (folder / "password").chmod(0o644)
        self._run("initdb", "-Uflowcore", "--pwfile=password", "-Ascram-sha-256", "-EUTF8", "--locale=C.UTF-8", "-N")

    def url(self, database="postgres"):
        return f"postgresql://flowcore:{self.password}@127.0.0.1:{self.port}/{database}"

    def start(self, fsync="off"):
        settings = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c fsync={fsync}"
        self._run("pg_ctl", "start", "--wait", "--log=log", "-o", settings)

    def stop(self, mode="fast"):
        if (self._folder / "data/postmaster.pid").exists():
            self._run("pg_ctl", "stop", "--wait", f"--mode={mode}")

    def new_database(self):
        name = f"test_{secrets.token_hex(6)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def _run(self, program, *arguments):
        found = shutil.which(program)
        assert found, f"{program} is not on PATH. `make test-services` installs PostgreSQL and pgvector."
        command = [os.path.abspath(found), "-D", "data", *arguments]
        done = subprocess.run(command, cwd=self._folder, capture_output=True, text=True, **self._account)
        log = self._folder / "log"
        assert done.returncode == 0, done.stderr + (log.read_text() if log.exists() else "")


@contextmanager
def running_server():
    """A server of the caller's own, which it may stop and start."""
    with tempfile.TemporaryDirectory(prefix="flowcore-postgres-") as folder:
        server = Server(Path(folder))
        try:
            server.start()
            yield server
        finally:
            server.stop()


@cache
def shared_server():
    """Not a session fixture, since pytest would start one for each module that imports it."""
    stack = ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(running_server())


@pytest.fixture
def postgres_url():
    return shared_server().new_database()
