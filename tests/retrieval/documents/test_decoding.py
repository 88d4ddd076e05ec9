import unicodedata

import pytest

from flowcore.retrieval.documents.decoding import as_text, normalized, tidy
from flowcore.retrieval.documents.document import Source, Unreadable


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "Café"),
        ("cp1252", "It’s “naïve” to pay 5 € – or £4."),
        ("cp1252", "Die Größe der Häuser überrascht."),
        ("cp1254", "Türkiye'nin başkenti Ankara'dır, en büyük şehri değildir."),
        ("cp932", "東京は日本の首都であり、最も人口の多い都市です。"),
        ("gb18030", "北京是中华人民共和国的首都，也是全国的政治和文化中心。"),
        ("utf-16-le", "No mark, but many spaces: 北京"),
        ("utf-16-be", "No mark, but many spaces: 北京"),
        ("utf-32", "Café"),
    ],
)
def test_an_encoding_is_recognised(encoding, text):
    assert as_text(text.encode(encoding)) == text


@pytest.mark.parametrize(
    "text",
    ["£50", "20 €", "¥500", "§ 4", "It’s", "naïve", "£5\n" * 30, "<p>café €", "item,price\n" + "Tea,£2.50\n" * 9],
)
def test_short_western_text_is_not_taken_for_another_alphabet(text):
    assert as_text(text.encode("cp1252")) == text


@pytest.mark.parametrize(
    ("encoding", "text"), [("mac_roman", "Le café était à côté."), ("cp1250", "Zażółć gęślą jaźń."), ("cp1251", "да")]
)
def test_a_named_encoding_is_used_but_not_for_unicode(encoding, text):
    assert as_text(text.encode(encoding), encoding) == as_text(text.encode(), encoding) == text


@pytest.mark.parametrize("declared", ["latin-1", "us-ascii", "utf-8", "utf-16", "punycode", "idna", "base64", "a\0"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_a_wrong_declared_encoding_is_not_believed(declared, encoding):
    assert as_text("Café for 5 €".encode(encoding), declared) == "Café for 5 €"


def test_a_character_that_was_cut_in_two_is_left_out():
    assert as_text("Café 日本".encode()[:-1], cut=True) == "Café 日"


def test_binary_data_is_refused():
    with pytest.raises(Unreadable, match="binary"):
        Source(bytes(range(256)) * 4, 800).text()


def test_nothing_that_a_terminal_would_obey_is_left():
    assert tidy("\x1b[31mred\x1b[0m\x07 \x9bline\r\nnext\ud800") == "red line\nnext\ufffd"


@pytest.mark.parametrize("text", ["crème brûlée ", "한국어 문장 ", "がぎぐげごあ"])
def test_a_long_text_is_normalised_as_a_whole_would_be(text):
    assert normalized("NFC", unicodedata.normalize("NFD", text * 2000)) == text * 2000
