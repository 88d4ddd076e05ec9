"""What is read from a flow's code and shape, and how much of both its runs reach."""
