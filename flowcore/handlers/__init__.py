"""All that touches the outside world: models, search, tools and middleware."""

from flowcore.handlers.index import Index, SyncReport
from flowcore.handlers.search import Store, StoreError, sources
from flowcore.handlers.stores.lance import LanceDB
from flowcore.handlers.stores.sqlite_doc import SqliteDoc
from flowcore.handlers.tools import toolbox

__all__ = [
    "Index",
    "LanceDB",
    "SqliteDoc",
    "Store",
    "StoreError",
    "SyncReport",
    "sources",
    "toolbox",
]
