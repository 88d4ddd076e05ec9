"""Inventing values and replies, from choices that can be shrunk or listed."""
