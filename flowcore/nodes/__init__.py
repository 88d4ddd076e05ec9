"""Thin nodes over the steps, ready flows, and the registry."""
