"""The files of a local model: a folder as it is, or a Hugging Face repository downloaded once."""

import sys
from collections.abc import Sequence
from errno import ENOSPC
from pathlib import Path

from flowcore.core import EffectError, MissingExtra


def model_folder(name: str, files: Sequence[str]) -> Path:
    """The folder that holds the model `name`. A repository is fetched only as far as the glob patterns `files`."""
    if (folder := Path(name).expanduser()).is_dir():
        return folder.resolve()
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
            print(f"Downloading {name} from Hugging Face. This happens once.", file=sys.stderr)
            return Path(snapshot_download(name, allow_patterns=list(files)))
    except errors.HFValidationError:
        failure = _unknown(name)
    except Exception as error:
        failure = _not_downloaded(name, error)
    raise failure


def _unknown(name: str) -> EffectError:
    return EffectError(
        f"{name!r} is neither a folder nor a Hugging Face model that you can read. Check the name;"
        " for a gated or private model, set HF_TOKEN.",
        kind="unknown_model",
    )


def _not_downloaded(name: str, error: Exception) -> EffectError:
    """The hub's own messages run to many lines, and may hold a signed URL."""
    cause = error.__cause__ or error
    responses = (getattr(failed, "response", None) for failed in (error, cause))
    if any(response is not None and response.status_code in (401, 403, 404) for response in responses):
        return _unknown(name)
    if isinstance(error, OSError) and (error.filename or error.errno == ENOSPC):
        return EffectError(
            f"Could not store {name!r} ({error.strerror}). Make room, or set HF_HOME to another folder.",
            kind="storage",
        )
    return EffectError(
        f"Could not download {name!r} ({type(cause).__name__}). Check the connection and try again,"
        " or name a folder that holds the model: 'local/<folder>'.",
        kind="connection",
        transient=True,
    )
