"""The stores that `sources` searches: flowcore's own index, and what other systems keep."""
