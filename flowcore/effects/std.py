# mypy: disable-error-code="empty-body"
"""The standard tools, as steps call them and models are offered them. Every `toolbox` knows how to run them."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeAlias, TypedDict

from annotated_types import Interval, Len, MaxLen

from flowcore.core import FlowError, did_you_mean
from flowcore.effects.decorator import tool
from flowcore.effects.tools import Arguments, Tool

Seconds: TypeAlias = Annotated[float, Interval(gt=0, le=600)]
Query: TypeAlias = Annotated[str, Len(1, 4096)]
Method: TypeAlias = Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
Scalar: TypeAlias = str | int | float | bool | None


class Calculation(TypedDict):
    result: int | float


class WebResult(TypedDict):
    title: str
    url: str
    snippet: str


class WebResults(TypedDict):
    query: str
    results: list[WebResult]


class Article(TypedDict):
    title: str
    description: str
    excerpt: str
    url: str


class Articles(TypedDict):
    query: str
    results: list[Article]


class Paper(TypedDict):
    title: str
    summary: str
    authors: list[str]
    published: str
    url: str
    pdf_url: str


class Papers(TypedDict):
    query: str
    results: list[Paper]


class Page(TypedDict):
    url: str
    status_code: int
    title: str
    text: str
    truncated: bool


class HttpResponse(TypedDict):
    url: str
    status_code: int
    headers: dict[str, str]
    text: str
    truncated: bool


class FileContent(TypedDict):
    path: str
    content: str
    truncated: bool


class FileWritten(TypedDict):
    path: str
    bytes_written: int


class FileEntry(TypedDict):
    name: str
    is_dir: bool
    size: int


class FileListing(TypedDict):
    path: str
    entries: list[FileEntry]
    truncated: bool


class Rows(TypedDict):
    columns: list[str]
    rows: list[dict[str, Any]]
    row_count: int
    truncated: bool


class ExecResult(TypedDict):
    """How `python_exec` or `shell` ended. `exit_code` is -1 on a timeout."""

    stdout: str
    stderr: str
    exit_code: int
    timed_out: bool
    truncated: bool


@tool(name="std.calculator@1", safe_to_repeat=True)
def calculator(expression: Annotated[str, MaxLen(4096)]) -> Calculation:
    """Work out an arithmetic expression.

    Args:
        expression: Numbers, + - * / // % **, pi, e and math functions, such as "sqrt(2) * (3 + 4) ** 2".
    """


@tool(name="std.web_search@1", safe_to_repeat=True)
def web_search(query: Query, max_results: Annotated[int, Interval(ge=1, le=25)] = 5) -> WebResults:
    """Search the web."""


@tool(name="std.wikipedia@1", safe_to_repeat=True)
def wikipedia(
    query: Query, lang: str = "en", limit: Annotated[int, Interval(ge=1, le=20)] = 3, timeout_s: Seconds = 30
) -> Articles:
    """Search Wikipedia.

    Args:
        lang: The code of the edition's language, such as "en" or "de".
    """


@tool(name="std.arxiv@1", safe_to_repeat=True)
def arxiv(query: Query, max_results: Annotated[int, Interval(ge=1, le=25)] = 5, timeout_s: Seconds = 30) -> Papers:
    """Search arXiv for research papers."""


@tool(name="std.fetch_page@1", safe_to_repeat=True)
def fetch_page(
    url: str, max_chars: Annotated[int, Interval(ge=1, le=100_000)] = 20_000, timeout_s: Seconds = 30
) -> Page:
    """Read the text of a web page."""


def _only_reads(arguments: Arguments) -> bool:
    return arguments.get("method", "GET") in ("GET", "HEAD")


@tool(
    name="std.http_request@1",
    safe_to_repeat=_only_reads,
    capability=lambda arguments: None if _only_reads(arguments) else "tools:std:http_write",
)
def http_request(
    url: str,
    method: Method = "GET",
    headers: Mapping[str, str] | None = None,
    params: Mapping[str, Scalar] | None = None,
    body: str | None = None,
    json_body: Any = None,
    timeout_s: Seconds = 30,
) -> HttpResponse:
    """Make an HTTP request.

    Args:
        params: Added to the URL's query string.
        body: Text to send.
        json_body: Data to send as JSON, in place of body.
    """


@tool(name="std.file_read@1", safe_to_repeat=True)
def file_read(path: str, max_bytes: Annotated[int, Interval(ge=1, le=1_000_000)] = 1_000_000) -> FileContent:
    """Read a text file."""


@tool(name="std.file_write@1", capability="tools:std:file_write")
def file_write(path: str, content: str, append: bool = False) -> FileWritten:
    """Write a text file, and make the folders that it needs.

    Args:
        append: Add to the end of the file, in place of replacing it.
    """


@tool(name="std.file_list@1", safe_to_repeat=True)
def file_list(path: str = ".", pattern: Annotated[str, Len(1, 1024)] = "*") -> FileListing:
    """List a folder.

    Args:
        pattern: Which names to list, such as "*.md". "**/*.md" looks in every folder below too.
    """


@tool(name="std.sql_query@1", safe_to_repeat=True)
def sql_query(
    database: str,
    query: str,
    params: list[Scalar] | Mapping[str, Scalar] | None = None,
    engine: Literal["sqlite", "duckdb"] = "sqlite",
    max_rows: Annotated[int, Interval(ge=1, le=10_000)] = 1000,
    timeout_s: Seconds = 30,
) -> Rows:
    """Run one read-only SQL query.

    Args:
        database: The path of the database file.
        params: Values for the query's placeholders.
    """


@tool(name="std.python_exec@1", capability="tools:std:exec")
def python_exec(code: str, timeout_s: Seconds = 30) -> ExecResult:
    """Run a Python script in an empty temporary folder, and give what it printed.

    Args:
        code: The whole script. Print whatever you want to see.
    """


@tool(name="std.shell@1", capability="tools:std:shell")
def shell(command: str, timeout_s: Annotated[float, Interval(gt=0, le=300)] = 60, cwd: str | None = None) -> ExecResult:
    """Run a shell command, and give what it printed.

    Args:
        command: A command line for /bin/sh.
        cwd: The folder to run it in.
    """


STANDARD_TOOLS: Mapping[str, Tool] = {found.name: found for found in list(vars().values()) if isinstance(found, Tool)}
"""The tools above, by id."""


def versioned(name: str) -> str:
    """`name` with its version. A bare id means `@1`."""
    return name if "@" in name else f"{name}@1"


def standard_tool(name: str) -> Tool:
    """The standard tool with this id, such as `"std.calculator@1"` or `"std.calculator"`."""
    if versioned(name) not in STANDARD_TOOLS:
        raise FlowError(f"There is no standard tool {name!r}. {did_you_mean(name, STANDARD_TOOLS)}")
    return STANDARD_TOOLS[versioned(name)]
