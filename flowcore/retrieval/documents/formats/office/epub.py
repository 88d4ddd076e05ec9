"""EPUB books."""

from flowcore.retrieval.documents.decoding import as_text, declared_encoding
from flowcore.retrieval.documents.document import Block, Document, Source, Unreadable, outlined
from flowcore.retrieval.documents.formats.html import parse
from flowcore.retrieval.documents.formats.office.archive import Archive, beside
from flowcore.retrieval.documents.formats.styles import Styles


def read_epub(source: Source) -> Document:
    """The chapters in the book's own order, under its style sheets."""
    archive = Archive(source.data)
    name = archive.tree("META-INF/container.xml").find(".//{*}rootfile").get("full-path")
    package = archive.tree(name)
    items = {item.get("id"): beside(name, item.get("href", "")) for item in package.iter("{*}item")}
    chapters = dict.fromkeys(items.get(entry.get("idref"), "") for entry in package.iter("{*}itemref"))
    locked = archive.tree("META-INF/encryption.xml").iter("{*}CipherReference")
    if any(beside("", part.get("URI", "")) in chapters for part in locked):
        raise Unreadable("it is locked with DRM")
    styles = Styles()
    for sheet in archive.names:
        if sheet.endswith(".css"):
            styles.add(as_text(archive.read(sheet)))
    blocks: list[Block] = []
    for data in (archive.read(chapter) for chapter in chapters if chapter in archive.names):
        blocks += parse(as_text(data, declared_encoding(data)), styles=styles).blocks
    gaps = ["it lacks a chapter that it lists"] if chapters.keys() - archive.names else []
    return outlined(blocks, package.findtext(".//{*}title") or "", gaps)
