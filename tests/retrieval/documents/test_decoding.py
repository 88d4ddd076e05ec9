import unicodedata

import pytest

from flowcore.retrieval.documents.decoding import decode, normalized, tidy
from flowcore.retrieval.documents.document import Unreadable


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "Café"),
        ("cp1252", "It’s “naïve” to pay 5 € – or £4."),
        ("cp1252", "Die Größe der Häuser überrascht."),
        ("mac_roman", "Le café était très agréable à côté de la forêt."),
        ("cp1250", "Zażółć gęślą jaźń. Łódź leży w środkowej części kraju, a Poznań na zachód od niej."),
        ("cp1251", "Москва является столицей России и самым большим городом страны."),
        ("cp932", "東京は日本の首都であり、最も人口の多い都市です。"),
        ("gb18030", "北京是中华人民共和国的首都，也是全国的政治和文化中心。"),
        ("utf-16-le", "No mark, but many spaces: 北京"),
        ("utf-16-be", "No mark, but many spaces: 北京"),
        ("utf-32", "Café"),
    ],
)
def test_an_encoding_is_recognised(encoding, text):
    assert decode(text.encode(encoding)) == text


def test_one_bad_byte_does_not_spoil_utf8():
    assert decode("Café crème brûlée".encode() + b"\xff") == "Café crème brûlée\ufffd"


@pytest.mark.parametrize("declared", ["latin-1", "utf-8", "punycode", "idna", "unicode_escape", "base64", "nonsense"])
def test_a_wrong_declared_encoding_is_not_believed(declared):
    assert decode("Café for 5 €".encode("cp1252"), declared) == "Café for 5 €"


def test_binary_data_is_refused():
    with pytest.raises(Unreadable, match="binary"):
        decode(bytes(range(256)) * 4)


def test_nothing_that_a_terminal_would_obey_is_left():
    assert tidy("\x1b[31mred\x1b[0m\x07 \x9bline\r\nnext\ud800") == "red line\nnext\ufffd"


@pytest.mark.parametrize("text", ["crème brûlée ", "한국어 문장 ", "がぎぐげごあ"])
def test_a_long_text_is_normalised_as_a_whole_would_be(text):
    assert normalized("NFC", unicodedata.normalize("NFD", text * 2000)) == text * 2000
