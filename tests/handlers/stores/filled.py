"""Each kind of store, filled with the given hits in the way that its users fill it."""

import json
import sqlite3
from contextlib import closing
from xml.sax.saxutils import escape

from google.oauth2.credentials import Credentials

from flowcore.handlers import Feed, GoogleSearch, LanceDB, SqliteDoc, VertexSearch
from tests.handlers.stores.servers import TOKEN


def fields(hit):
    return {**hit.metadata, "source_type": hit.source_type, "title": hit.title, "url": hit.url}


def sqlite_doc(path, hits, **options):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(
            "CREATE TABLE documents"
            " (doc_id TEXT PRIMARY KEY, content BLOB, is_text INTEGER, metadata BLOB, created_at TEXT)"
        )
        rows = [(hit.id, hit.text.encode(), json.dumps(fields(hit)).encode()) for hit in hits]
        db.executemany("INSERT INTO documents VALUES (?, ?, 1, ?, '2024-01-01T00:00:00Z')", rows)
    return SqliteDoc(path, **options)


def lance_rows(hits):
    return [{"id": hit.id, "vector": [0.0, 1.0], "text": hit.text, "metadata": json.dumps(fields(hit))} for hit in hits]


def lance(path, hits):
    import lancedb

    lancedb.connect(path).create_table("vectors", lance_rows(hits))
    return LanceDB(path)


def vertex(engine, hits):
    engine.documents = [{**fields(hit), "id": hit.id, "content": hit.text} for hit in hits]
    return VertexSearch("project", "store", credentials=Credentials(TOKEN), base_url=engine.url)


def google(server, hits, domains):
    server.pages = [{"link": hit.url, "title": hit.title, "snippet": hit.text} for hit in hits]
    return GoogleSearch("engine", domains, base_url=server.url)


def rss(hits):
    def item(hit):
        tags = [("guid", hit.id), ("title", hit.title), ("link", hit.url), ("description", hit.text)]
        tags += [("category", name) for name in hit.metadata.get("categories", ())]
        return "".join(f"<{tag}>{escape(text)}</{tag}>" for tag, text in tags)

    items = "".join(f"<item>{item(hit)}</item>" for hit in hits)
    return f'<rss version="2.0"><channel><title>News</title>{items}</channel></rss>'.encode()


def feed(site, hits, **options):
    site.script.append((200, {"content-type": "application/rss+xml"}, rss(hits)))
    return Feed(site.url, **options)
