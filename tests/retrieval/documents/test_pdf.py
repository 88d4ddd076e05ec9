from io import BytesIO

import pytest
from fpdf import FPDF
from PIL import Image, ImageDraw, ImageFont
from pypdf import PdfWriter
from pypdf.generic import ArrayObject, DictionaryObject, FloatObject, NameObject, TextStringObject

from flowcore.retrieval.documents import reading
from flowcore.retrieval.documents.formats.pdf.pages import MAX_PAGE_BYTES
from tests.retrieval.documents.samples import pdf, write

LEDGER = [("Item", "Debit", "Credit"), ("Rent", "900", ""), ("Refund", "", "120"), ("Bank fees", "15", "")]


@pytest.fixture
def page():
    document = FPDF()
    document.add_page()
    document.set_font("Helvetica", size=12)
    return document


@pytest.fixture
def read(tmp_path):
    def read(document, **options):
        data = document if isinstance(document, bytes) else bytes(document.output())
        hits, gaps = reading.read(write(tmp_path, {"a.pdf": data}) / "a.pdf", "a.pdf", reading.Options(**options))
        return "\n\n".join(hit.text for hit in hits), gaps

    return read


def scan(text):
    picture = Image.new("L", (1000, 1400), "white")
    ImageDraw.Draw(picture).text((100, 200), text, font=ImageFont.load_default(40))
    return picture


def test_raised_and_struck_numbers_stay_apart(page, read):
    page.write_html(
        "The fee is $50<sup>1</sup> for 10<sup>6</sup> litres of H<sub>2</sub>O in <s>30</s>60 <u>days</u>."
    )
    assert read(page) == ("The fee is $50^1 for 10^6 litres of H2O in ~~30~~60 days.", "")


@pytest.mark.parametrize("borders", ["ALL", "NONE", "HORIZONTAL_LINES"])
@pytest.mark.parametrize("align", ["LEFT", "RIGHT", "CENTER"])
def test_a_table_keeps_its_columns_with_or_without_rules(page, read, borders, align):
    page.cell(text="The ledger for March, as it was closed by the auditors.", new_x="LMARGIN", new_y="NEXT", h=10)
    with page.table(LEDGER, borders_layout=borders, text_align=align):
        pass
    page.cell(text="Signed.", h=10)
    before, table, after = read(page)[0].split("\n\n")
    assert (before[:10], after) == ("The ledger", "Signed.")
    assert [line for line in table.split("\n") if "---" not in line] == [f"| {' | '.join(row)} |" for row in LEDGER]


@pytest.mark.parametrize(
    ("placed", "lines"),
    [
        (  # Two names with no more than a space between them.
            [[(10, "Vendor"), (60, "Approved"), (80, "Rejected")], [(10, "Acme"), (60, "x")], [(10, "Bix"), (80, "x")]],
            ["| Vendor | Approved | Rejected |", "| Acme | x |  |", "| Bix |  | x |"],
        ),
        ([[(10, "City"), (40, "Cap")], [(10, "Oslo"), (55, "9")]], ["| City | Cap |", "| Oslo | 9 |"]),
        ([[(10, "Rent"), (40, "90")], [(10, "Refund"), (55, "12")]], ["| Rent | 90 |  |", "| Refund |  | 12 |"]),
    ],
)
def test_a_value_is_under_its_name_however_the_columns_are_spaced(page, read, placed, lines):
    for row, cells in enumerate(placed):
        for left, text in cells:
            page.text(left, 20 + 6 * row, text)
    assert [line for line in read(page)[0].split("\n") if "---" not in line] == lines


def test_a_heading_does_not_run_into_its_paragraph(page, read):
    page.text(10, 20, "Clause 4")
    page.set_font_size(8)
    page.text(10, 24, "30 days.")
    assert read(page)[0] == "Clause 4\n\n30 days."


def test_a_merged_cell_is_in_each_of_its_rows(page, read):
    with page.table() as table:
        table.row(["Team", "Lead"])
        row = table.row()
        row.cell("Ops", rowspan=2)
        row.cell("Ann")
        table.row(["Cy"])
    assert read(page)[0].endswith("| Ops | Ann |\n| Ops | Cy |")


def test_columns_of_prose_are_read_one_after_the_other(page, read):
    text = " ".join(f"word{number}" for number in range(60))
    with page.text_columns(ncols=2, balance=True) as columns:
        columns.write(text)
    assert read(page)[0].split() == text.split()


@pytest.mark.parametrize("way", ["white", "undrawn", "covered", "off the page"])
def test_text_that_does_not_show_is_left_out_and_reported(page, read, way):
    page.text(20, 20, "We offer 900.")
    with page.local_context(text_mode="INVISIBLE" if way == "undrawn" else "FILL"):
        page.set_text_color(255 if way == "white" else 0)
        page.text(-500 if way == "off the page" else 20, 40, "We would accept 700.")
    if way == "covered":
        page.rect(15, 33, 80, 10, "F")
    assert read(page) == ("We offer 900.", "there is hidden text, which was left out, on page 1; the rest was read")


def test_white_text_on_a_dark_ground_is_read(page, read):
    page.rect(15, 13, 80, 10, "F")
    page.set_text_color(255)
    page.text(20, 20, "Fees")
    assert read(page) == ("Fees", "")


def test_a_forms_values_stand_beside_their_labels(page, read):
    page.text(10, 20, "Supplier:")
    page.text(10, 40, "Insured:")
    writer = PdfWriter(clone_from=BytesIO(page.output()))
    for top, kind, value in ((795, "/Tx", TextStringObject("Acme Ltd")), (738, "/Btn", NameObject("/Yes"))):
        field = {"/Subtype": NameObject("/Widget"), "/FT": NameObject(kind), "/V": value}
        field["/Rect"] = ArrayObject(map(FloatObject, (90, top - 14, 200, top)))
        writer.add_annotation(0, DictionaryObject({NameObject(key): held for key, held in field.items()}))
    writer.write(saved := BytesIO())
    assert read(saved.getvalue())[0].split() == ["Supplier:", "Acme", "Ltd", "Insured:", "[x]"]


def test_a_scan_with_a_stamp_is_reported(page, read):
    page.image(scan("The deposit is 2,000 euros"), 0, 0, 210)
    page.text(10, 290, "Received")
    assert read(page) == ("Received", "there is a scan or picture, which needs OCR, on page 1; the rest was read")


@pytest.mark.services
def test_ocr_reads_a_scan_and_its_stamp_once(page, read):
    page.image(scan("The deposit is 2,000 euros"), 0, 0, 210)
    page.text(10, 290, "Received")
    text, gaps = read(page, ocr=True)
    assert (" ".join(text.split()), gaps) == ("The deposit is 2,000 euros Received", "")


def test_a_page_with_too_much_drawing_is_skipped_unparsed(read):
    writer = PdfWriter(clone_from=BytesIO(pdf("One.", "Two.")))
    contents = writer.pages[0].get_contents()
    contents.set_data(b"0 0 m " * (MAX_PAGE_BYTES // 5))
    writer.pages[0].replace_contents(contents.flate_encode())
    writer.write(saved := BytesIO())
    assert read(saved.getvalue()) == ("Two.", "there is more than 5 MB of drawing on page 1; the rest was read")


def test_a_table_that_goes_on_to_another_page_keeps_its_header(page, read):
    rows = [("City", "Cap"), *((f"Town{'abcdefg'[number % 7]}", str(number)) for number in range(40))]
    with page.table(rows, repeat_headings=0):
        pass
    page.add_page()
    with page.table([("Meal", "Cost"), ("Tea", "2")]):
        pass
    *parts, other = (part.split("\n") for part in read(page)[0].split("\n\n"))
    assert ([part[0] for part in parts], other[0]) == (["| City | Cap |"] * 2, "| Meal | Cost |")
    assert [row for part in parts for row in part[2:]] == [f"| {city} | {cap} |" for city, cap in rows[1:]]
