"""The searches over many runs, and their report."""
