import pytest

from flowcore.retrieval.documents.charsets import as_text


@pytest.mark.parametrize("declared", ["punycode", "idna", "unicode_escape", "base64", "utf-16", "nonsense", None])
def test_a_declared_encoding_that_cannot_be_right_is_not_believed(declared):
    assert as_text("Café in C:\\new-1".encode(), declared) == "Café in C:\\new-1"


@pytest.mark.parametrize("declared", ["latin-1", "ISO-8859-1", "us-ascii"])
def test_latin_1_and_ascii_mean_what_they_do_in_a_browser(declared):
    assert as_text("Café for 5 €".encode("cp1252"), declared) == "Café for 5 €"
