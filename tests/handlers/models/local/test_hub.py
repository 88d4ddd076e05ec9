"""Downloads, from a loopback server that speaks the hub's protocol."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import pytest

from flowcore import EffectError
from flowcore.handlers.models.local.hub import model_folder
from tests.handlers.models.server import refusing_url

COMMIT = "a" * 40
FILES = {"config.json": b"{}", "training.log": b"not wanted"}


class Hub(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.paths.append(path := self.path.partition("?")[0])
        status, body = 200, FILES.get(path.rpartition("/")[2])
        if "/acme/tiny" not in path:
            status, body = 404, b"{}"
        elif "/tree/" in path:
            listed = [
                {"type": "file", "path": n, "size": len(d), "oid": hashlib.sha1(d).hexdigest()}
                for n, d in FILES.items()
            ]
            body = json.dumps(listed).encode()
        elif body is None:
            body = json.dumps(
                {"id": "acme/tiny", "sha": COMMIT, "siblings": [{"rfilename": n} for n in FILES]}
            ).encode()
        self.send_response(status)
        for header in (
            ("content-length", len(body)),
            ("x-repo-commit", COMMIT),
            ("etag", hashlib.sha1(body).hexdigest()),
        ):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET


@pytest.fixture
def use_hub(monkeypatch, tmp_path):
    download = huggingface_hub.snapshot_download

    def use(url):
        def from_there(*args, **options):
            return download(*args, **options, endpoint=url, cache_dir=tmp_path, token=False)

        monkeypatch.setattr(huggingface_hub, "snapshot_download", from_there)

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
    return use


@pytest.fixture
def hub(use_hub):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.paths = []
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        use_hub(f"http://127.0.0.1:{server.server_port}")
        yield server
        server.shutdown()


def test_a_model_is_downloaded_once_with_progress_on_stderr(hub, capfd):
    folder = model_folder("acme/tiny", ["*.json"])
    out, err = capfd.readouterr()
    assert [file.name for file in folder.iterdir()] == ["config.json"]
    assert (out, "Downloading acme/tiny" in err, "100%" in err) == ("", True, True)

    hub.paths.clear()
    assert (model_folder("acme/tiny", ["*.json"]), hub.paths, capfd.readouterr()) == (folder, [], ("", ""))


def test_a_download_that_was_cut_short_is_finished(hub):
    file = model_folder("acme/tiny", ["*.json"]) / "config.json"
    file.unlink()
    model_folder("acme/tiny", ["*.json"])
    assert file.read_bytes() == b"{}"


@pytest.mark.parametrize("name", ["acme/typo", "not a name"])
def test_an_unknown_model_says_to_check_the_name(hub, name):
    with pytest.raises(EffectError, match="Check the name") as caught:
        model_folder(name, ["*.json"])
    assert (caught.value.kind, caught.value.transient) == ("unknown_model", False)


def test_with_no_network_it_says_how_to_use_a_folder(use_hub):
    with refusing_url() as url, pytest.raises(EffectError, match="local/<folder>") as caught:
        use_hub(url)
        model_folder("acme/tiny", ["*.json"])
    assert (caught.value.kind, caught.value.transient) == ("connection", True)
