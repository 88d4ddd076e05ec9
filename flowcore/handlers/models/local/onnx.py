"""A sentence embedding model that runs in this process."""

from collections.abc import Callable, Sequence

import numpy
import onnxruntime  # type: ignore[import-untyped]
from tokenizers import Tokenizer, Truncation

from flowcore.core import EffectError, Usage
from flowcore.handlers.models.local.hub import model_folder

WEIGHTS = "onnx/model_quantized.onnx"
MAX_TOKENS = 256
MAX_CHARACTERS = MAX_TOKENS * 100  # so that a whole book is not tokenised for the sake of its first page


class Encoder:
    """Mean-pooled unit vectors from an ONNX export of a sentence-transformers model. Threads can share it."""

    def __init__(self, name: str) -> None:
        folder = model_folder(name, ("tokenizer.json", WEIGHTS))
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._tokenizer = Tokenizer.from_file(folder / "tokenizer.json").compile()
            self._session = onnxruntime.InferenceSession(folder / WEIGHTS, options, ["CPUExecutionProvider"])
        except Exception as error:
            raise EffectError(
                f"{name!r} is not an embedding model that flowcore can run: it needs tokenizer.json and {WEIGHTS}."
                f" ({error})",
                kind="unknown_model",
            ) from None
        self._inputs = [given.name for given in self._session.get_inputs()]

    def embed(self, texts: Sequence[str], spent: Callable[[Usage], None]) -> list[list[float]]:
        # One at a time: quantisation scales by the whole batch, so a vector would depend on its neighbours.
        return [self._vector(text, spent) for text in texts]

    def _vector(self, text: str, spent: Callable[[Usage], None]) -> list[float]:
        tokens = self._tokenizer.encode(text[:MAX_CHARACTERS], padding=None, truncation=Truncation(MAX_TOKENS))
        known = {"input_ids": tokens.ids, "attention_mask": tokens.attention_mask, "token_type_ids": tokens.type_ids}
        states = self._session.run(None, {name: numpy.array([known[name]], "int64") for name in self._inputs})[0]
        spent(Usage(len(tokens.ids)))
        mean = states[0].mean(axis=0)
        vector: list[float] = (mean / numpy.linalg.norm(mean)).tolist()
        return vector
