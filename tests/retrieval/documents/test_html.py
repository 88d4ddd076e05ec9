import pytest

from flowcore.retrieval.documents.document import Unreadable
from flowcore.retrieval.documents.formats.html import html_text


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ('$50<sup><a href="#f">1</a></sup> for 10<sup>-6</sup>', "$50^1 for 10^-6"),
        ("2<sup>n + 1</sup>, 1<sup>st</sup>, Acme<sup>®</sup>, 9<sup>[2]</sup>", "2^(n + 1), 1st, Acme®, 9[2]"),
        ("H<sub>2</sub>O, 101<sub>2</sub>, <sup>1</sup>50", "H2O, 101_2, ^(1)50"),
        ('10<span style="vertical-align: super">6</span>', "10^6"),
        ("<del>80</del><ins>60</ins>, <s>30 <b>days</b> </s>60", "~~80~~60, ~~30 days~~ 60"),
        ('<style>.c1{text-decoration:line-through}</style><p><span class="c0 c1">30</span>60', "~~30~~60"),
        ("<math><msup><mn>10</mn><mn>6</mn></msup><annotation>10^6</annotation></math>", "10^6"),
        ("<math><mfrac><mn>1</mn><mn>2</mn></mfrac></math>", "(1)/(2)"),
        ("<ol start=3><li>Pay<ol type=a><li>Card</ol><li value=7><p>End</ol>", "3. Pay\n\na. Card\n\n7. End"),
        ("Name <input value=Acme><input type=password value=x><input type=checkbox checked>", "Name Acme [x]"),
        ('$9<span style="vertical-align:top;font-size:.6em">99</span>', "$9^99"),
        ("<style>sup{position:relative;vertical-align:baseline}</style>10<sup>6</sup>", "10^6"),
        ('10<span style="position:relative;top:-.5em;font-size:75%">6</span>', "10^6"),
        ('12<span style="display:block">34</span>', "12 34"),
        ("<math><mroot><mn>8</mn><mn>3</mn></mroot></math>", "(8)^(1/3)"),
        ('<math><msup><mn>10</mn><mn>6</mn></msup></math><span class="katex-html">106</span>', "10^6"),
        ('<ol style="list-style-type:lower-roman"><li>Pay</ol>', "i. Pay"),
        ("<select><option>Basic<option selected>Pro</select>", "Pro"),
    ],
)
def test_what_position_and_decoration_say_is_kept(markup, text):
    assert html_text(markup) == text


@pytest.mark.parametrize(
    "hidden",
    [
        '<p style="color: red; DISPLAY : None !important">Old</p>',
        '<p style="visibility:hidden">Old</p>',
        '<p style="font-size:0px">Old</p>',
        '<p style="opacity:0">Old</p>',
        '<p style="color:#FFF"><b>Old</b></p>',
        '<p style="max-height:0;overflow:hidden">Old</p>',
        "<dialog>Old</dialog>",
        "<style>aside{display:none}</style><aside>Old</aside>",
        '<p style="position:absolute;left:-9999px">Old</p>',
        '<style>/* a */ .x, p.draft { display: none }</style><p class="draft">Old</p>',
        "<style>#old{display:none}</style><div id=old><table><tr><td>Old<td>1</table></div>",
    ],
)
def test_hidden_text_is_left_out(hidden):
    assert html_text(f"{hidden}<p>New") == "New"


@pytest.mark.parametrize(
    "shown",
    [
        '<style>@media print { .a { display: none } }</style><p class="a">New',
        '<style>.tab{display:none} .tab.on{display:block}</style><p class="tab on">New',
        '<div style="font-size:0"><p style="font-size:14px">New',
        '<body style="display:none">New',
        '<body style="background:#000"><p style="color:white">New',
        '<link rel="stylesheet" href="dark.css"><p style="color:white">New',
        '<div style="color:white"><p style="background-color:navy">New',
        "<style>p{display:none} main p{display:block}</style><main><p>New",
    ],
)
def test_text_that_only_may_be_hidden_is_kept(shown):
    assert html_text(shown) == "New"


@pytest.mark.parametrize(
    ("rows", "lines"),
    [
        ("<tr><th>Yes<th>No<tr><td><td>Acme", ["| Yes | No |", "|  | Acme |"]),
        (
            "<tr><th>Team<th>Lead<tr><td rowspan=2>Ops<td>Ann<tr><td>Cy",
            ["| Team | Lead |", "| Ops | Ann |", "| Ops | Cy |"],
        ),
        ("<tr><th>A<th>B<th>C<tr><td colspan=2>x<td>a|b", ["| A | B | C |", r"| x | x | a\|b |"]),
        (
            "<tr><th rowspan=2>Item<th colspan=2>2024<tr><th>Q1<th>Q2<tr><td>Tea<td>1<td>2",
            ["| Item | 2024 Q1 | 2024 Q2 |", "| Tea | 1 | 2 |"],
        ),
        (
            "<tr><td colspan=2>Prices<tr><td>Item<td>Cost<tr><td>Tea<td>2",
            ["Prices", "", "| Item | Cost |", "| Tea | 2 |"],
        ),
        ("<tr><th rowspan=2>Ops<th>Ann<tr><th>Bo<tr><td>IT<td>Cy", ["| Ops | Ann |", "| Ops | Bo |", "| IT | Cy |"]),
        ("<tr><th>Name<td>Ann<tr><th>Role:<td>Pilot", ["Name: Ann", "Role: Pilot"]),
        ("<tr><th>Plan<th>SSO<tr><td>Pro<td><img alt=Yes src=tick.png>", ["| Plan | SSO |", "| Pro | Yes |"]),
        ("<thead><tr><th rowspan=9>A<th>B<tbody><tr><td>1<td>2", ["| A | B |", "| 1 | 2 |"]),
    ],
)
def test_each_value_stays_in_its_column(rows, lines):
    assert [line for line in html_text(f"<table>{rows}</table>").split("\n") if "---" not in line] == lines


def test_a_table_that_lays_out_a_page_gives_what_it_holds():
    assert html_text("<table><tr><td>Menu<td><h1>Fees</h1><p>Low.</table>") == "Menu\n\nFees\n\nLow."


def test_merged_cells_that_would_fill_the_memory_are_refused():
    with pytest.raises(Unreadable, match="unpacks to more than"):
        html_text("<table><tr><td colspan=1000 rowspan=0>a<td>b" + "<tr>" * 10_000)
