import logging
import traceback

import pytest

from flowcore import EffectError, run
from flowcore.handlers import Feed, sources
from flowcore.nodes.ask import Question, retrieve
from tests.handlers.stores import filled
from tests.handlers.stores.servers import KEY, TOKEN


@pytest.mark.parametrize("kind", ["custom_search", "engine", "site"])
def test_a_key_that_the_server_quotes_reaches_no_file_log_or_error(kind, request, tmp_path, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    server, secret = request.getfixturevalue(kind), TOKEN if kind == "engine" else KEY
    store = {
        "custom_search": lambda: filled.google(server, [], ["example.org"]),
        "engine": lambda: filled.vertex(server, []),
        "site": lambda: Feed(f"{server.url}/feed?key={KEY}"),
    }[kind]()
    server.script.append((403, {}, {"error": {"message": f"Bad key {secret}."}}))
    with pytest.raises(EffectError, match="Bad key") as caught:
        run(retrieve, Question(question="otters"), sources(only=store), journal=tmp_path / "runs.db")
    written = b"".join(file.read_bytes() for file in tmp_path.iterdir() if file.is_file()).decode("latin-1")
    told = "".join(traceback.format_exception(caught.value))
    assert "Bad key" in written
    assert secret not in "".join((written, told, caplog.text, repr(store), *capfd.readouterr()))
