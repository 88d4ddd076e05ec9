"""Email messages."""

from email import message_from_bytes, policy

import attrs

from flowcore.retrieval.documents.decoding import as_text, tidy
from flowcore.retrieval.documents.document import Block, Document, Source, label, outlined
from flowcore.retrieval.documents.formats.text import paragraphs

_HEADERS = ("From", "To", "Cc", "Date")
_LONGEST_HEADER = 10_000


def read_mail(source: Source) -> Document:
    """The sender, the recipients and the date, then the body. Its HTML is preferred, since that keeps the tables."""
    message = message_from_bytes(source.data.removeprefix(b"\xef\xbb\xbf"), policy=policy.default)
    raw = {name.title(): value[:_LONGEST_HEADER] for name, value in message.raw_items()}
    fields = {
        name: str(policy.default.header_fetch_parse(name, raw[name])) for name in (*_HEADERS, "Subject") if name in raw
    }
    subject = fields.pop("Subject", "")
    blocks = [Block("\n".join(f"{name}: {value}" for name, value in fields.items()))]
    if body := message.get_body(("html", "plain")):
        payload = body.get_payload(decode=True)
        text = tidy(as_text(payload if isinstance(payload, bytes) else b"", body.get_content_charset(source.encoding)))
        if body.get_content_subtype() == "html":
            from flowcore.retrieval.documents.formats.html import parse

            blocks += parse(text).blocks
        else:
            blocks += (attrs.evolve(block, line=0) for block in paragraphs(text))
    attached = [
        label(part.get_filename() or part.get_content_type()) for part in message.walk() if part.is_attachment()
    ]
    gaps = [f"left out: the attached {label(', '.join(attached))}"] if attached else []
    return outlined(blocks, subject, gaps, {name.lower(): label(value) for name, value in fields.items()})
