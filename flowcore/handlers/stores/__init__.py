"""Sources that other systems keep."""
