"""A reader for each format. Each turns the bytes of a file into a `Document`."""
