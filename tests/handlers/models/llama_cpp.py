"""A real llama.cpp server on a small model, which is converted to GGUF once and kept in the user's cache."""

import json
import os
import shutil
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import gguf
import httpx
import numpy

from flowcore.handlers.models.local.engine import FILES
from flowcore.handlers.models.local.hub import model_folder
from tests.handlers.models.server import refusing_url

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def tensors(file):
    """The BF16 tensors of a safetensors file, as F32."""
    with file.open("rb") as stream:
        header = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
        data = stream.read()
    header.pop("__metadata__", None)
    for name, entry in header.items():
        halves = numpy.frombuffer(data[slice(*entry["data_offsets"])], "<u2")
        yield name, (halves.astype("<u4") << 16).view("<f4").reshape(entry["shape"])


def convert(folder, target):
    """The weights stay F32. A build for any x86-64 has no instructions for F16, and takes three times as long on it."""
    config, tokenizer, chat = (
        json.loads((folder / f"{name}.json").read_bytes()) for name in ("config", "tokenizer", "tokenizer_config")
    )
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    vocabulary, special = tokenizer["model"]["vocab"], {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(chat["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in tensors(folder / "model.safetensors"):
        if count := heads.get(name.split(".")[-2]):  # llama.cpp rotates neighbouring pairs, not the two halves
            weights = weights.reshape(count, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        writer.add_tensor(names.get_name(name, (".weight",)), weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def gguf_model():
    file = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "flowcore", "SmolLM2-135M-F32.gguf")
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        convert(model_folder(MODEL, FILES), draft := file.with_suffix(f".{os.getpid()}"))
        draft.replace(file)
    return file


@contextmanager
def llama_server(*options):
    """The base URL of a running server."""
    program = shutil.which("llama-server")
    assert program, "llama-server is not on PATH; `make test-services` installs it."
    model = gguf_model()
    with refusing_url() as url:
        port = url.rpartition(":")[2]
    lean = ["-c", "1024", "-np", "1", "-t", "1", "--no-warmup", "-fit", "off"]
    command = [program, "-m", model, "--host", "127.0.0.1", "--port", port, *lean, *options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            deadline = time.monotonic() + 60
            while True:
                assert process.poll() is None and time.monotonic() < deadline, "llama-server did not start."
                with suppress(httpx.TransportError):
                    if httpx.get(f"{url}/health").is_success:
                        break
                time.sleep(0.1)
            yield f"{url}/v1"
        finally:
            process.kill()
