"""The files of a local model: a folder as it is, or a Hugging Face repository downloaded once."""

import sys
from collections.abc import Sequence
from pathlib import Path

from flowcore.core import EffectError, MissingExtra


def model_folder(name: str, files: Sequence[str]) -> Path:
    """The folder that holds the model `name`. A repository is fetched only as far as the glob patterns `files`."""
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    if folder.is_absolute() or name.startswith(".") or name.count("/") > 1:
        raise EffectError(f"There is no model folder {name!r}. Check the path.", kind="unknown_model")
    try:
        from huggingface_hub import errors, snapshot_download
    except ImportError:
        raise MissingExtra("A local model", "local") from None

    try:
        try:
            return Path(snapshot_download(name, allow_patterns=list(files), local_files_only=True))
        except errors.LocalEntryNotFoundError:
            return Path(snapshot_download(name, allow_patterns=list(files)))
    except Exception as error:
        raise EffectError(f"Could not download {name!r}: {error}", kind="connection", transient=True) from None
