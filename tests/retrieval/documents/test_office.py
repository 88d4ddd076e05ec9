import datetime
from io import BytesIO
from zipfile import ZipFile

import openpyxl
import pptx
import pytest
from docx.enum.style import WD_STYLE_TYPE
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.styles import Font
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE

from flowcore.retrieval.documents.document import Unreadable
from tests.retrieval.documents.samples import word

W = nsdecls("w", "m") + ' xmlns:v="urn:schemas-microsoft-com:vml"'


def zipped(parts):
    with ZipFile(saved := BytesIO(), "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return saved.getvalue()


def parts_of(data):
    with ZipFile(BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def saved(document):
    document.save(file := BytesIO())
    return file.getvalue()


def run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def add(document, content):
    document.add_paragraph()._p.extend(list(parse_xml(f"<w:p {W}>{content}</w:p>")))


def test_word_keeps_what_is_raised_or_struck_and_drops_what_is_hidden(read):
    def fill(document):
        document.styles.add_style("Secret", WD_STYLE_TYPE.CHARACTER).font.hidden = True
        runs = [run("10"), run("6", '<w:vertAlign w:val="superscript"/>'), run(" in "), run("30", "<w:dstrike/>")]
        runs += [run("60", '<w:vanish w:val="0"/>'), run("a", "<w:vanish/>"), run("b", '<w:rStyle w:val="Secret"/>')]
        add(document, "".join(runs) + run(" is ") + "<m:oMath><m:r><m:t>2×x</m:t></m:r></m:oMath>")
        white = '<w:color w:val="FFFFFF"/>'
        add(document, run("$50") + run("1", '<w:position w:val="8"/>') + run(" or 40", white))
        add(document, run("Due", f'{white}<w:shd w:val="clear" w:fill="000000"/>'))

    [hit], gaps = read("a.docx", word(fill))
    assert hit.text.split("\n\n") == ["10^6 in ~~30~~60 is 2 × x", "$50^1", "Due"]
    assert gaps == "left out: 2 hidden passages; the rest was read"


def test_word_numbers_clauses_and_headings_as_it_prints_them(passages):
    def fill(document):
        formats = [("upperRoman", "Article %1", ""), ("decimal", "%1.%2", "<w:isLgl/>"), ("lowerLetter", "(%3)", "")]
        levels = "".join(
            f'<w:lvl w:ilvl="{at}"><w:start w:val="1"/><w:numFmt w:val="{kind}"/>{more}'
            f'<w:lvlText w:val="{text}"/></w:lvl>'
            for at, (kind, text, more) in enumerate(formats)
        )
        numbering = document.part.numbering_part.element
        numbering.insert(0, parse_xml(f'<w:abstractNum {W} w:abstractNumId="90">{levels}</w:abstractNum>'))
        first, restarted = numbering.add_num(90), numbering.add_num(90)
        restarted.add_lvlOverride(1).add_startOverride(7)
        for listed, level in [*((first, level) for level in (0, 1, 2, 2, 1, 2, 0, 1)), (restarted, 1), (restarted, 1)]:
            numbered = (
                document.add_paragraph("x", None if level else "Heading 1")._p.get_or_add_pPr().get_or_add_numPr()
            )
            numbered.get_or_add_ilvl().val, numbered.get_or_add_numId().val = level, listed.numId

    assert passages("a.docx", word(fill), "heading") == [
        ("1.1 x\n\n(a) x\n\n(b) x\n\n1.2 x\n\n(a) x", "Article I x"),
        ("2.1 x\n\n2.7 x\n\n2.8 x", "Article II x"),
    ]


def test_word_gives_footnotes_text_boxes_and_headers(passages):
    def fill(document):
        document.sections[0].header.paragraphs[0].text = "Draft"
        box = f"<w:r><w:pict><v:shape><v:textbox><w:txbxContent><w:p>{run('Boxed')}</w:p></w:txbxContent>"
        add(
            document,
            f'{run("$50")}<w:r><w:footnoteReference w:id="5"/></w:r>{box}</v:textbox></v:shape></w:pict></w:r>',
        )

    parts = parts_of(word(fill))
    note = f'<w:footnote w:id="5"><w:p>{run("Waived.")}</w:p></w:footnote>'
    parts["word/footnotes.xml"] = f"<w:footnotes {W}>{note}</w:footnotes>"
    assert passages("a.docx", zipped(parts)) == ["$50^1\n\n^1 Waived.\n\nBoxed", "Draft"]


def test_text_that_pandoc_passes_over_is_reported(read):
    _, gaps = read("a.docx", word(lambda document: add(document, f"{run('Kept')}<w:novel>{run('Lost')}</w:novel>")))
    assert gaps.startswith("4 letters of its text are in a form that could not be read")


def test_a_strict_word_file_is_read(passages):
    parts = parts_of(word(lambda document: document.add_paragraph("Text.")))
    for area in (b"wordprocessingml", b"officeDocument"):
        usual, strict = b"schemas.openxmlformats.org/%s/2006" % area, b"purl.oclc.org/ooxml/%s" % area
        parts = {name: data.replace(usual, strict) for name, data in parts.items()}
    assert passages("a.docx", zipped(parts)) == ["Text."]


def test_opendocument_gives_numbers_and_footnotes_and_drops_what_is_hidden(read):
    names = " ".join(f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "text", "style"))
    content = f"""<office:document-content {names}><office:automatic-styles>
        <style:style style:name="H" style:family="text"><style:text-properties text:display="none"/></style:style>
        <text:list-style style:name="L"><text:list-level-style-number text:level="1" style:num-format="1"/>
        <text:list-level-style-number text:level="2" style:num-format="a" text:display-levels="2"/></text:list-style>
        </office:automatic-styles><office:body><office:text><text:h text:outline-level="1">Terms</text:h>
        <text:list text:style-name="L"><text:list-item><text:p>Pay</text:p></text:list-item></text:list>
        <text:p><text:span text:style-name="H">Old</text:span>$50<text:note text:note-class="footnote"
        ><text:note-body><text:p>Waived.</text:p></text:note-body></text:note></text:p>
        <text:list text:style-name="L" text:continue-numbering="true"><text:list-item><text:p>End</text:p>
        <text:list><text:list-item><text:p>Soon</text:p></text:list-item></text:list></text:list-item></text:list>
        </office:text></office:body></office:document-content>"""
    parts = {"content.xml": content, "styles.xml": f"<office:document-styles {names}/>"}
    [hit], gaps = read("a.odt", zipped(parts))
    assert (hit.title, hit.text.split("\n\n")) == ("Terms", ["1 Pay", "$50^1", "^1 Waived.", "2 End", "2.a Soon"])
    assert gaps == "left out: 1 hidden passage; the rest was read"


def test_a_book_is_read_in_its_own_order_under_its_style_sheet(read):
    items = '<item id="a" href="a%201.xhtml"/><item id="b" href="b.xhtml"/><itemref idref="b"/><itemref idref="a"/>'
    parts = {
        "META-INF/container.xml": '<container><rootfile full-path="book/all.opf"/></container>',
        "book/all.opf": f"<package><title>Rivers</title>{items}</package>",
        "book/look.css": ".up { vertical-align: super }",
        "book/a 1.xhtml": '<h1>Two</h1><p>10<span class="up">6</span></p>',
        "book/b.xhtml": "<html><head><title/><script src='a.js'/></head><body><h1>One</h1><p>Otters.</p></body></html>",
    }
    hits, _ = read("a.epub", zipped(parts))
    assert [(hit.title, hit.metadata["heading"], hit.text) for hit in hits] == [
        ("Rivers", "One", "Otters."),
        ("Rivers", "Two", "10^6"),
    ]


def test_slides_give_their_text_tables_charts_and_notes(read):
    deck = pptx.Presentation()
    hidden, slide = (deck.slides.add_slide(deck.slide_layouts[1]) for _ in range(2))
    hidden.shapes.title.text, slide.shapes.title.text = "Old", "Fees"
    hidden.element.set("show", "0")
    paragraph = slide.placeholders[1].text_frame.paragraphs[0]
    paragraph.text = "10"
    raised = paragraph.add_run()
    raised.text = "6"
    raised.font._element.set("baseline", "30000")
    table = slide.shapes.add_table(3, 2, 0, 0, 99, 99).table
    for at, text in enumerate(["Team", "Lead", "Ops", "Ann", "", "Cy"]):
        table.cell(*divmod(at, 2)).text = text
    table.cell(1, 0).merge(table.cell(2, 0))
    data = CategoryChartData()
    data.categories = ["Q1"]
    data.add_series("Sales", [5])
    slide.shapes.add_chart(XL_CHART_TYPE.PIE, 0, 0, 99, 99, data)
    slide.notes_slide.notes_text_frame.text = "Smile."

    [hit], gaps = read("a.pptx", saved(deck))
    assert (hit.metadata["slide"], hit.metadata["heading"]) == (2, "Fees")
    assert hit.text.split("\n\n") == [
        "10^6",
        "| Team | Lead |\n|---|---|\n| Ops | Ann |\n| Ops | Cy |",
        "|  | Sales |\n|---|---|\n| Q1 | 5 |",
        "Notes: Smile.",
    ]
    assert gaps == "left out: 1 hidden slide; the rest was read"


def workbook(*rows):
    book = openpyxl.Workbook()
    book.active.title = "Q1"
    for row in rows:
        book.active.append(row)
    return book, book.active


def test_a_sheets_rows_have_their_names_and_their_own_numbers(passages):
    book, sheet = workbook(["Budget"], [], ["Team", "2024"], [None, "In", "Out"], ["Ops", None, 5], [None, 1, 2])
    for cells in ("A1:C1", "A3:A4", "B3:C3", "A5:A6"):
        sheet.merge_cells(cells)
    for row in ([], ["City", "Cap"], ["Oslo", 9]):
        sheet.append(row)
    sheet["A8"].font = sheet["B8"].font = Font(bold=True)
    assert passages("a.xlsx", saved(book), "sheet", "row") == [
        ("Budget", "Q1", 1),
        ("Team: Ops\n2024 Out: 5", "Q1", 5),
        ("Team: Ops\n2024 In: 1\n2024 Out: 2", "Q1", 6),
        ("City: Oslo\nCap: 9", "Q1", 9),
    ]


def test_a_second_table_needs_no_bold_header(passages):
    book, _ = workbook(["Name", "Team"], ["Ann", "Ops"], [], ["City", "Cap"], ["Oslo", 9], [], ["Rome", 8])
    assert passages("a.xlsx", saved(book)) == ["Name: Ann\nTeam: Ops", "City: Oslo\nCap: 9", "City: Rome\nCap: 8"]


def test_labels_with_values_beside_them_have_no_header(passages):
    assert passages("a.xlsx", saved(workbook(["Rent", 900], ["Fees", 15])[0])) == ["Rent | 900\n\nFees | 15"]


@pytest.mark.parametrize(
    ("value", "style", "shown"),
    [
        (0.07, "0%", "7%"),
        (7.5, '"$"#,##0.00_);[Red]("$"#,##0.00)', "$7.50"),
        (7.125, "#,##0.00\\ [$€-407]", "7.125 €"),
        (501, "00000", "00501"),
        (2_500_000, '$0.0,,"M"', "$2.5M"),
        (-40, "$#,##0;($#,##0)", "-$40"),
        (-5, '0.00" DR";0.00" CR"', "5.00 CR"),
        (1200, "# ##0.00 €", "1200.00 €"),
        (5, 'General" days"', "5 days"),
        (5, '0"%"', "5%"),
        (5551234567, "(000) 000-0000", "(555) 123-4567"),
        (datetime.timedelta(hours=30, minutes=5), "[h]:mm", "30:05:00"),
        (0.1 + 0.2, "General", "0.3"),
        (datetime.datetime(2024, 3, 1), "d-mmm-yy", "2024-03-01"),
        (CellRichText("10", TextBlock(InlineFont(vertAlign="superscript"), "6")), "General", "10^6"),
    ],
)
def test_a_cell_says_what_it_shows(passages, value, style, shown):
    book, sheet = workbook(["Item", "Value"], ["Tea", value])
    sheet["B2"].number_format = style
    assert passages("a.xlsx", saved(book)) == [f"Item: Tea\nValue: {shown}"]


def test_what_a_workbook_hides_or_has_not_worked_out_is_reported(read):
    book, sheet = workbook(["Item", "Floor", "Cost", "Sum"], ["Tea", 1, 2, "=B2+C2"], ["Old", 3, 4])
    sheet.row_dimensions[3].hidden = sheet.column_dimensions["B"].hidden = True
    book.create_sheet("Pay").sheet_state = "hidden"
    [hit], gaps = read("a.xlsx", saved(book))
    assert hit.text == "Item: Tea\nCost: 2"
    assert gaps.startswith("1 of its formulas have no stored result")
    assert "left out: 1 hidden column, 1 hidden row, 1 hidden sheet" in gaps


def test_a_merge_of_a_whole_sheet_is_refused(read):
    parts = parts_of(saved(workbook(["a"])[0]))
    merge = b'</sheetData><mergeCells><mergeCell ref="A1:XFD1048576"/></mergeCells>'
    parts["xl/worksheets/sheet1.xml"] = parts["xl/worksheets/sheet1.xml"].replace(b"</sheetData>", merge)
    with pytest.raises(Unreadable, match="unpacks to more than"):
        read("a.xlsx", zipped(parts))
