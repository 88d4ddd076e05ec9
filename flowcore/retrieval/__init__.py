"""Documents into passages, and the search engine over them. The stores in `handlers` are built from these parts."""
