"""The ZIP archive that holds an office file's parts, and pandoc, which converts it once the parts are prepared."""

import posixpath
import subprocess
from collections import Counter
from collections.abc import Iterable
from io import BytesIO
from typing import Any
from urllib.parse import unquote
from zipfile import ZipFile

import attrs
from lxml import etree  # type: ignore[import-untyped, unused-ignore]

from flowcore.retrieval.documents.document import Allowance, Block, Document, Section, Unreadable
from flowcore.retrieval.documents.formats.html import parse, text_of

PANDOC_SECONDS = 300
PANDOC_GIGABYTES = 4

_OLD_OR_LOCKED = b"\xd0\xcf\x11\xe0"
_OUT_OF_MEMORY = 251
# Office's strict files differ from its usual ones in their namespaces, and the libraries know only the usual.
_STRICT, _USUAL = b"http://purl.oclc.org/ooxml/", b"http://schemas.openxmlformats.org/"
_AREAS = (b"wordprocessingml", b"spreadsheetml", b"presentationml", b"drawingml", b"officeDocument")


class Archive:
    """Changes to the tree of a part are in what `saved` gives."""

    def __init__(self, data: bytes) -> None:
        if data.startswith(_OLD_OR_LOCKED):
            raise Unreadable("it is locked with a password, or in Office's old format; save it again without either")
        self._zip = ZipFile(BytesIO(data))
        Allowance().spend(sum(member.file_size for member in self._zip.infolist()))
        self.names = dict.fromkeys(self._zip.namelist()).keys()
        self._trees: dict[str, Any] = {}

    def read(self, name: str) -> bytes:
        data = self._zip.read(name)
        if name.endswith((".xml", ".rels")) and _STRICT in data:
            for area in _AREAS:
                data = data.replace(_STRICT + area + b"/", _USUAL + area + b"/2006/")
        return data

    def tree(self, name: str) -> Any:
        """The root of an XML part. One that is not there is empty."""
        if name not in self.names:
            return etree.Element("missing")
        if name not in self._trees:
            self._trees[name] = etree.fromstring(self.read(name), etree.XMLParser(resolve_entities=False))
        return self._trees[name]

    def related(self, name: str) -> dict[str, tuple[str, str]]:
        """The kind and the name of each part that the part `name` refers to, by the id of the reference."""
        folder, file = posixpath.split(name)
        return {
            link.get("Id"): (link.get("Type", "").rpartition("/")[2], beside(name, link.get("Target", "")))
            for link in self.tree(posixpath.join(folder, "_rels", f"{file}.rels")).iter("{*}Relationship")
        }

    def parts(self, kind: str, of: str = "") -> list[str]:
        return [name for found, name in self.related(of).values() if found == kind]

    def main_part(self) -> str:
        """The document, workbook or presentation of an Office file."""
        [name] = self.parts("officeDocument")
        return name

    def saved(self) -> bytes:
        saved = BytesIO()
        with ZipFile(saved, "w") as archive:
            for name in self.names:
                tree = self._trees.get(name)
                archive.writestr(name, self.read(name) if tree is None else etree.tostring(tree, encoding="utf-8"))
        return saved.getvalue()


def beside(name: str, link: str) -> str:
    """The part that a `link` in the part `name` leads to."""
    return posixpath.normpath(posixpath.join("/", posixpath.dirname(name), unquote(link))).lstrip("/")


def drop(element: Any) -> None:
    """Take `element` out of its tree, but not the text after it."""
    parent, before = element.getparent(), element.getprevious()
    if parent is None:
        return
    if element.tail and before is None:
        parent.text = (parent.text or "") + element.tail
    elif element.tail:
        before.tail = (before.tail or "") + element.tail
    element.tail = None
    parent.remove(element)


def converted(archive: Archive, kind: str, text: str) -> tuple[list[Block], list[str]]:
    """The document by way of pandoc's HTML, with each footnote after the paragraph that refers to it.

    Pandoc passes over what it does not know. So the result is held against the file's own `text`, to give the gap.
    """
    import pypandoc  # type: ignore[import-untyped, unused-ignore]

    try:
        pandoc = pypandoc.get_pandoc_path()
    except OSError as error:  # Only the package pypandoc-binary comes with the program.
        raise ImportError(str(error)) from None
    command = [pandoc, "+RTS", f"-M{PANDOC_GIGABYTES}g", "-RTS", "--sandbox", "--quiet"]
    command += [f"--from={kind}", "--to=html", "--standalone", "--wrap=none", "--reference-location=block"]
    try:
        done = subprocess.run(command, input=archive.saved(), capture_output=True, timeout=PANDOC_SECONDS)
    except subprocess.TimeoutExpired:
        raise Unreadable(f"it takes more than {PANDOC_SECONDS} seconds to read; split it") from None
    if done.returncode == _OUT_OF_MEMORY:
        raise Unreadable(f"it takes more than {PANDOC_GIGABYTES} GB of memory to read; split it")
    if done.returncode:
        raise ValueError(done.stderr.decode(errors="replace"))
    blocks = parse(done.stdout.decode()).blocks
    missing = Counter(text) - Counter("".join(map(text_of, blocks)))
    lost = sum(count for char, count in missing.items() if char.isalpha())
    return blocks, [f"{lost:,} letters of its text are in a form that could not be read"] if lost else []


def with_margins(document: Document, lines: Iterable[str]) -> Document:
    """`document`, and then once, what its pages' headers and footers say."""
    margins = Section(list(dict.fromkeys(lines)), {"heading": "Header and footer"})
    return attrs.evolve(document, sections=[*document.sections, margins])
