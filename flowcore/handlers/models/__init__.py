"""Language and embedding models.

In `flowcore.handlers` the function `models` hides this package's name, so import from it with `from`.
"""
