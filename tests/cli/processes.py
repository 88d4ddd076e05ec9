"""The command as a real process: on pipes, or at a real pseudo-terminal."""

import fcntl
import json
import os
import pty
import select
import struct
import subprocess
import sys
import termios
import time
from contextlib import contextmanager

import attrs

COMMAND = [sys.executable, "-m", "flowcore"]
CTRL_C, CTRL_D = "\x03", "\x04"

# The child makes the terminal its own, so that Ctrl-C typed there signals it, and then becomes the command.
_AT_A_TERMINAL = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"


@attrs.frozen
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def refused(self, *words, code=2):
        """Assert one error that has all of `words`, with no result and no traceback."""
        assert (self.code, self.out) == (code, ""), self
        assert self.err.count("error: ") == 1, self.err
        assert "Traceback" not in self.err
        assert [word for word in words if word not in self.err] == [], self.err


def piped(*words, **variables):
    done = subprocess.run(
        [*COMMAND, *words], stdin=subprocess.DEVNULL, capture_output=True, text=True, env=os.environ | variables
    )
    return Result(done.returncode, done.stdout, done.stderr)


class Terminal:
    def __init__(self, process, end):
        self.process, self._end, self._bytes, self._seen = process, end, b"", 0

    @property
    def screen(self):
        return self._bytes.decode(errors="replace").replace("\r\n", "\n")

    def expect(self, text):
        deadline = time.monotonic() + 60
        while (at := self.screen.find(text, self._seen)) == -1:
            assert self._read(deadline), f"{text!r} never came:\n{self.screen}"
        self._seen = at + len(text)

    def type(self, keys):
        if keys == CTRL_C:
            time.sleep(0.2)  # Python sees a signal that comes just as a wait begins only when that wait ends.
        os.write(self._end, keys.encode())

    def answer(self, prompt, line):
        self.expect(prompt)
        self.expect("> ")
        self.type(line)

    def wait(self):
        deadline = time.monotonic() + 60
        while self._read(deadline):
            pass
        assert "Traceback" not in self.screen
        return self.process.wait(10)

    def _read(self, deadline):
        if not select.select([self._end], [], [], max(0, deadline - time.monotonic()))[0]:
            return False
        try:
            chunk = os.read(self._end, 65536)
        except OSError:  # the other end is closed
            return False
        self._bytes += chunk
        return bool(chunk)


@contextmanager
def at_a_terminal(*words, columns=100):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 24, columns, 0, 0))
    kept = {name: value for name, value in os.environ.items() if name not in ("COLUMNS", "NO_COLOR")}
    command = [sys.executable, "-I", "-S", "-c", _AT_A_TERMINAL, *COMMAND, *words]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=kept | {"TERM": "xterm"}) as process:
        os.close(theirs)
        try:
            yield Terminal(process, ours)
        finally:
            process.kill()
            os.close(ours)
