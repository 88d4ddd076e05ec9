import json
import random
import sys
import zipfile
from email.message import EmailMessage
from io import BytesIO

import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls

from flowcore.core import MissingExtra
from flowcore.retrieval.documents import reading
from flowcore.retrieval.documents.document import MAX_FILE_BYTES, MAX_UNPACKED_BYTES, Unreadable
from tests.retrieval.documents.samples import SCAN, pdf, word

TEXTS = {
    "a.md": "# Café\n\nIt’s 5 €.\n\n## Crème\n\n- brûlée\n- fraîche\n",
    "a.txt": "Café\n\nIt’s 5 €.\nCrème brûlée.\n",
    "a.html": "<meta charset='utf-8'><title>Café</title>\n<h1>Crème</h1>\n<p>It’s\n5 €.</p>\n",
    "a.csv": 'name,note\nCafé,"It’s 5 €,\nwith crème"\nThé,brûlée\n',
    "a.jsonl": '{"title": "Café", "text": "It’s 5 €."}\n{"name": "Crème"}\n',
    "a.srt": "1\n00:00:01,000 --> 00:00:02,000\nCafé\n\n2\n00:02:00,000 --> 00:02:01,000\nIt’s 5 €.\n",
    "a.vtt": "WEBVTT\n\n00:01.000 --> 00:02.000\nCafé\n\n02:00.000 --> 02:01.000\nIt’s 5 €.\n",
}


@pytest.mark.parametrize("name", TEXTS)
def test_encodings_and_line_ends_give_the_same_passages(read, name):
    clean = read(name, TEXTS[name])
    assert any("5 €" in hit.text for hit in clean[0])
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"):
        for line_end in ("\n", "\r\n", "\r"):
            assert read(name, TEXTS[name].replace("\n", line_end).encode(encoding)) == clean, (encoding, line_end)


def test_a_passage_says_where_it_is_from(read):
    [hit], gaps = read("guides/Otters.MD", "# River life\n\n## Food\n\nFish.")
    assert (hit.id, hit.url, hit.title) == ("guides/Otters.MD#1", "guides/Otters.MD", "River life")
    assert hit.metadata == {
        "path": "guides/Otters.MD",
        "folder": ["guides"],
        "heading": "Food",
        "headings": ["River life", "Food"],
        "line": 5,
    }
    assert (hit.text, hit.source_type, gaps) == ("Fish.", "document", "")


def test_markdown_is_cut_at_headings_but_not_at_comments_in_code(passages):
    text = "Intro.\n\nOne *two*\n===\n\n```sh\n# comment\n```\n\n<!-- hidden -->\n\n## Empty\n\n# Three\n\nEnd."
    assert passages("a.md", text, "headings") == [
        ("Intro.", None),
        ("```sh\n# comment\n```", ["One two"]),
        ("Empty", ["One two", "Empty"]),
        ("End.", ["Three"]),
    ]


@pytest.mark.parametrize(
    ("text", "title"), [("---\ntitle: 'Front'\n---\n# Top\n\nText.", "Front"), ("# Top\nText.", "Top"), ("Text.", "a")]
)
def test_the_title_is_the_front_matters_or_the_top_heading_or_the_files_name(read, text, title):
    [hit], _ = read("a.md", text)
    assert (hit.title, hit.text) == (title, "Text.")


@pytest.mark.parametrize(
    "front",
    [
        "---\n# Who owns it\nteam: hr\ntags: [a, b]\nsince: 2024-03-01\ncountry: NO\npage: 9\nmore: {a: 1}\n---",
        '+++\n\nteam = "hr"\ntags = ["a", "b"]\nsince = 2024-03-01\ncountry = "NO"\npath = "x"\n[more]\n+++',
    ],
)
def test_front_matter_becomes_metadata_but_cannot_move_a_passage(read, front):
    [hit], _ = read("a.md", f"{front}\n\n## Days {{#days}}\n\nText.")
    assert hit.metadata == {
        "team": "hr",
        "tags": ["a", "b"],
        "since": "2024-03-01",
        "country": "NO",
        "path": "a.md",
        "heading": "Days",
        "headings": ["Days"],
        "line": 13,
    }


def test_front_matter_that_is_not_valid_is_reported(read):
    [hit], gaps = read("a.md", "---\ntitle: Leave: the rules\n---\nText.")
    assert (hit.title, hit.text, "front matter is not valid" in gaps) == ("Leave: the rules", "Text.", True)


def test_markdown_hides_what_its_html_hides(passages):
    text = 'Now 60<!-- was 30 -->, as `<!-- a -->`.\n\n<div hidden>Old</div>\n\nNew <i style="display:none">old</i>fee'
    assert passages("a.md", text) == ["Now 60, as `<!-- a -->`.\n\nNew fee"]


def test_front_matter_keeps_each_value_as_it_was_written(read):
    [hit], _ = read("a.md", "---\nzip: 01234\nv: 1.10\nat: 12:30\ndays: 25\nrate: 0.5\ndraft: True\n---\nText.")
    assert list(hit.metadata.values())[:6] == ["01234", "1.10", "12:30", 25, 0.5, True]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("[//]: # (Old)\n\n<script>old()</script>\n\nNew \\<script> tags", "New \\<script> tags"),
        ('New <i style="font-size:0">old</i>fee', "New fee"),
        ("![Chart](data:image/png;base64,iVBORw0K+/==)", "![Chart]()"),
        ("1. Pay\n   1. Soon\n1. End", "1. Pay\n   1. Soon\n2. End"),
    ],
)
def test_markdown_gives_what_its_page_shows(passages, text, shown):
    assert passages("a.md", text) == [shown]


@pytest.mark.parametrize(
    "data",
    [
        "Москва является столицей России.".encode("cp1251"),
        "Η Αθήνα είναι η πρωτεύουσα της Ελλάδας.".encode("cp1253"),
        "Łódź leży w środkowej części kraju.".encode("cp1250"),
        "Café crème brûlée".encode() + b"\xff",
        "It’s a café. ".encode() * 9 + b"\xa350",
    ],
    ids=range(5),
)
def test_text_in_an_encoding_that_has_to_be_named_is_reported(read, data):
    assert "an encoding that has to be named" in read("a.txt", data)[1]


CAPS = [("City", "Cap"), *((f"Town{number}", str(number)) for number in range(120))]


def caps(document):
    for row, texts in zip(document.add_table(len(CAPS), 2).rows, CAPS, strict=True):
        row.cells[0].text, row.cells[1].text = texts


@pytest.mark.parametrize("name", ["a.md", "a.html", "a.docx"])
def test_each_passage_of_a_long_table_has_its_header(passages, name):
    files = {
        "a.md": lambda: "| City | Cap |\n|---|---|\n" + "".join(f"| {city} | {cap} |\n" for city, cap in CAPS[1:]),
        "a.html": lambda: "<table>" + "".join(f"<tr><td>{city}<td>{cap}" for city, cap in CAPS),
        "a.docx": lambda: word(caps),
    }
    parts = [passage.split("\n") for passage in passages(name, files[name]())]
    assert [part[:2] for part in parts] == [["| City | Cap |", "|---|---|"]] * 3
    assert [row for part in parts for row in part[2:]] == [f"| {city} | {cap} |" for city, cap in CAPS[1:]]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.rst", "======\nDeploy\n======\nStaging\n=======\nTwo days.\n\nLive\n====\n\nFive days."),
        ("a.adoc", "= Deploy\n\n\n== Staging\n\nTwo days.\n\n== Live\n\n\nFive days."),
        ("a.org", "* Deploy\n\n\n** Staging\n\nTwo days.\n\n** Live\n\n\nFive days."),
    ],
)
def test_other_markups_are_cut_at_their_headings(passages, name, text):
    assert passages(name, text, "headings", "line") == [
        ("Two days.", ["Deploy", "Staging"], 6),
        ("Five days.", ["Deploy", "Live"], 11),
    ]


def test_a_notebook_gives_its_cells_with_their_output(read):
    outputs = [{"output_type": "stream", "text": ["42\n"]}, {"data": {"image/png": "AAAA", "text/plain": "<Figure>"}}]
    cells = [{"cell_type": "markdown", "source": ["# Sums\n", "Add."]}, {"source": "print(42)", "outputs": outputs}]
    hits, gaps = read("a.ipynb", json.dumps({"cells": cells}))
    assert [(hit.text, hit.metadata["heading"], hit.metadata["cell"]) for hit in hits] == [
        ("Add.", "Sums", 1),
        ("print(42)\n\n42", "Sums", 2),
    ]
    assert gaps == "left out: 1 picture; the rest was read"


def test_a_message_gives_its_sender_and_body_and_names_its_attachments(read):
    message = EmailMessage()
    message["Subject"], message["From"] = "Café rates", "Zoë <zoe@example.org>"
    message.set_content("106 zl")
    message.add_alternative("<p>10<sup>6</sup> zł</p>", subtype="html", charset="iso-8859-2")
    message.add_attachment(b"%PDF", maintype="application", subtype="pdf", filename="rates.pdf")
    [hit], gaps = read("a.eml", bytes(message))
    assert (hit.title, hit.text) == ("Café rates", "From: Zoë <zoe@example.org>\n\n10^6 zł")
    assert gaps == "left out: the attached rates.pdf; the rest was read"


def titled(document):
    document.core_properties.title = "Company template"
    document.add_heading("Travel", 0)
    document.add_heading("policy", 0)
    document.add_heading("Hotels", 1)
    document.add_paragraph("Up to 140 euros.")


TITLED = {
    "a.docx": word(titled),
    "a.md": "# Travel policy\n\n# Hotels\n\nUp to 140 euros.",
    "a.html": "<title>Travel policy</title><p>Travel policy</p><h1>Hotels</h1>Up to 140 euros.",
    "a.pdf": pdf("TRAVEL POLICY", "Up to 140 euros.", title="Travel policy"),
}


@pytest.mark.parametrize("name", TITLED)
def test_a_title_is_no_passage_of_its_own(read, name):
    [hit], _ = read(name, TITLED[name])
    assert (hit.id, hit.title, hit.text) == (f"{name}#1", "Travel policy", "Up to 140 euros.")


def test_a_file_that_is_only_a_title_can_still_be_found(passages):
    assert passages("a.md", "# Travel policy") == ["Travel policy"]


def test_html_gives_what_a_reader_sees(passages):
    page = """<title>T</title><style>p {}</style><nav>Home</nav><h2>Fees <a class="headerlink">¶</a></h2>
        <p>Tea &amp; <b>ca</b>ke<br>now<script>x()</script><p hidden>Secret</p>
        <table><tr><th>Tea<td><p>2</p></table><pre>a\n  b</pre>"""
    assert passages("a.html", page, "heading") == [("Tea & cake\nnow\n\nTea: 2\n\na\n  b", "Fees")]


def test_a_folded_section_of_a_page_is_read(passages):
    assert passages("a.html", '<div hidden="until-found">Fees.</div>') == ["Fees."]


def test_html_may_declare_its_encoding_and_nest_to_any_depth(passages):
    page = "<meta charset=koi8-r>" + "<div>" * 5000 + "да"
    assert passages("a.html", page.encode("koi8_r")) == ["да"]


def test_a_pdf_has_page_numbers_that_count_blank_pages(read):
    hits, gaps = read("a.pdf", pdf("Otters eat fish.", "", "Beavers build beau-\ntiful dams.", title="Rivers"))
    assert [(hit.title, hit.text, hit.metadata["page"]) for hit in hits] == [
        ("Rivers", "Otters eat fish.", 1),
        ("Rivers", "Beavers build beautiful dams.", 3),
    ]
    assert gaps == ""


def test_the_scanned_pages_of_a_pdf_are_named_and_the_rest_is_read(read):
    [hit], gaps = read("a.pdf", pdf(SCAN, "Text.", SCAN))
    assert hit.metadata["page"] == 2
    assert "OCR, on pages 1, 3; the rest was read" in gaps


def test_a_pdf_that_opens_with_no_password_is_read(passages):
    assert passages("a.pdf", pdf("Text.", owner_password="owner")) == ["Text."]


def test_a_word_file_gives_headings_tables_and_tracked_changes_as_accepted(passages):
    def fill(document):
        document.add_heading("Leave", 1)
        paragraph = document.add_paragraph("You get ")._p
        paragraph.append(parse_xml(f"<w:del {nsdecls('w')}><w:r><w:t>20</w:t></w:r></w:del>"))
        paragraph.append(parse_xml(f"<w:ins {nsdecls('w')}><w:r><w:t>25</w:t></w:r></w:ins>"))
        document.add_heading("Rates", 2)
        first, second = document.add_table(1, 2).rows[0].cells
        first.text, second.text = "Day", "80"

    assert passages("a.docx", word(fill), "headings") == [("You get 25", ["Leave"]), ("Day | 80", ["Leave", "Rates"])]


@pytest.mark.parametrize(
    "table",
    [
        'name,price\nTea,"1,5"\nCake,2\n',
        "name;price\nTea;1,5\nCake;2",
        "name\tprice\nTea\t1,5\nCake\t2\n",
        "name | price\nTea | 1,5\nCake | 2\n",
        "sep=;\nname;price\nTea;1,5\nCake;2\n",
        '"name";"price";;\n;;;\n\n"Tea";"1,5";;\n"Cake";"2";;\n',
    ],
)
def test_separators_give_the_same_rows(passages, table):
    assert passages("a.csv", table, "row") == [("name: Tea\nprice: 1,5", 1), ("name: Cake\nprice: 2", 2)]


def test_a_quote_between_tabs_may_be_only_text(passages):
    table = 'name\tnote\n"Best" TV\tgood\n"Open\tbad\nTea\thot\n'
    assert passages("a.tsv", table) == ['name: "Best" TV\nnote: good', 'name: "Open\nnote: bad', "name: Tea\nnote: hot"]
    assert passages("a.tsv", 'name\tnote\nTea\t"hot,\nsweet"\n') == ["name: Tea\nnote: hot,\nsweet"]


def test_a_caption_above_a_table_is_not_its_header(passages):
    table = "Price list,,\n\nname,price,unit\nTea,1,cup\nCake,,slice\n"
    assert passages("a.csv", table) == ["Price list", "name: Tea\nprice: 1\nunit: cup", "name: Cake\nunit: slice"]


def test_a_table_of_one_column_keeps_its_commas(passages):
    assert passages("a.csv", "note\nTea, please\nCake\n") == ["note: Tea, please", "note: Cake"]


def test_a_json_record_is_its_text_with_its_short_fields_as_metadata(read):
    [first, second], gaps = read("a.jsonl", '{"Title": "Tea", "text": "Hot.", "year": 2024}\n{oops\n{"a": {"b": 1}}')
    assert (first.title, first.text, first.metadata["year"], first.metadata["line"]) == ("Tea", "Hot.", 2024, 1)
    assert (second.text, second.metadata["line"]) == ('a: {"b": 1}', 3)
    assert gaps == "there is no valid JSON on line 2; the rest was read"


@pytest.mark.parametrize("text", ['[\n  {"text": "a"},\n  {\n"text": "b"}\n]', '{"text": "a"},\n{"text": "b"},\n'])
def test_records_in_an_array_or_between_commas_are_read_too(passages, text):
    assert passages("a.jsonl", text) == ["a", "b"]


def test_subtitles_have_timestamps_at_most_a_minute_before_their_words(passages):
    cues = [("00:00:05", "<i>Hello</i>"), ("00:00:50", "there."), ("01:02:03", "The year was\n1984")]
    text = "\n\n".join(f"{n}\n{at},500 --> {at},900\n{said}" for n, (at, said) in enumerate(cues, 1))
    assert passages("a.srt", text, "timestamp", "timestamp_seconds") == [
        ("Hello there.", "00:00:05", 5),
        ("The year was 1984", "01:02:03", 3723),
    ]


def test_webvtt_keeps_speakers_and_drops_notes_and_rolled_lines(passages):
    text = (
        "WEBVTT\n\nNOTE unsaid\n\nintro\n00:01.000 --> 00:02.000 align:start\n<v Ann>Tea &amp; cake\n\n"
        "outro\n00:02.000 --> 00:03.000\n<v Ann>Tea &amp; cake\nat <00:02.500>four\n"
    )
    assert passages("a.vtt", text) == ["Ann: Tea & cake at four"]


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.md", "", "it is empty"),
        ("a.txt", " \n\n", "it holds no text"),
        ("a.csv", ", ,\n, ,\n", "it holds no text"),
        ("a.txt", bytes(range(256)), "it is binary"),
        ("a.xlsx", "x", "damaged, or not a .xlsx"),
        ("a.jsonl", "[" * 100_000, "not JSON Lines"),
        ("a.pdf", pdf(SCAN), "needs OCR"),
        ("a.pdf", pdf("Text.", owner_password="owner", user_password="user"), "locked with a password"),
        ("a.pdf", "<html>404</html>", "damaged, or not a .pdf"),
        ("a.docx", "plain text", "damaged, or not a .docx"),
        ("a.docx", b"\xd0\xcf\x11\xe0 old", "old format"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
@pytest.mark.usefixtures("collector_off")
def test_a_file_that_gives_nothing_says_why(read, name, content, reason):
    with pytest.raises(Unreadable, match=reason):
        read(name, content)


def test_a_file_past_the_limit_is_refused(tmp_path):
    with (tmp_path / "big.txt").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(Unreadable, match="larger than 50 MB"):
        reading.read(tmp_path / "big.txt", "big.txt")


def test_an_archive_past_the_limit_is_refused_before_it_is_unpacked(read):
    saved = BytesIO()
    with zipfile.ZipFile(saved, "w") as archive:
        archive.writestr("word/document.xml", "x")
        archive.infolist()[0].file_size = MAX_UNPACKED_BYTES + 1
    with pytest.raises(Unreadable, match="unpacks to more than 100 MB"):
        read("a.docx", saved.getvalue())


def test_a_missing_reader_names_its_extra(read, monkeypatch):
    monkeypatch.delitem(sys.modules, "flowcore.retrieval.documents.formats.pdf.pages", raising=False)
    monkeypatch.setitem(sys.modules, "pypdf", None)
    with pytest.raises(MissingExtra, match=r"flowcore\[documents\]"):
        read("a.pdf", "x")


@pytest.mark.parametrize("name", [*TEXTS, "a.pdf", "a.docx"])
def test_a_mangled_file_gives_passages_or_a_reason(read, name):
    binary = {"a.pdf": lambda: pdf("One.", "Two."), "a.docx": lambda: word(lambda d: d.add_paragraph("One."))}
    clean, chance = TEXTS[name].encode() if name in TEXTS else binary[name](), random.Random(name)
    for _ in range(40):
        data = bytearray(clean)
        for _ in range(chance.randint(1, 4)):
            at, source = chance.randrange(len(data) + 1), chance.randrange(len(clean))
            data[at : at + chance.randrange(9)] = chance.choice([chance.randbytes(2), clean[source : source + 9] * 3])
        try:
            hits, _ = read(name, bytes(data))
        except Unreadable as error:
            assert name in binary or error.__cause__ is None, data  # a reader of text has no failure to hide
        else:
            assert all(hit.text.encode().strip() for hit in hits)
