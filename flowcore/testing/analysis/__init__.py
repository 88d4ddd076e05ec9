"""What is read from a flow's code and shape, with no run of it."""
