"""A search index in a folder.

`catalog` is the truth: passages, files and vectors in SQLite. `terms` is a tantivy index made from it, which can be
thrown away. A write commits to the catalog first, where it leaves a note of each row that the terms have yet to
follow; so whoever comes after a killed writer finishes its work.
"""
