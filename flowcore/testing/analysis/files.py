"""Telling the user's code from flowcore's and from libraries'."""

import os
import sysconfig
from pathlib import Path

LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")} | {"<frozen", "<attrs"})

_NOT_USERS = (*LIBRARIES, str(Path(__file__).parents[2]) + os.sep)


def is_users(filename: str) -> bool:
    return not filename.startswith(_NOT_USERS)
