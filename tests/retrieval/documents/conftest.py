import pytest

from flowcore.retrieval.documents import reading
from tests.retrieval.documents.samples import write


@pytest.fixture
def read(tmp_path):
    return lambda name, content: reading.read(write(tmp_path, {name: content}) / name, name)


@pytest.fixture
def passages(read):
    """Each passage's text, with the named parts of its metadata."""

    def passages(name, content, *keys):
        hits, _ = read(name, content)
        return [(hit.text, *map(hit.metadata.get, keys)) if keys else hit.text for hit in hits]

    return passages
