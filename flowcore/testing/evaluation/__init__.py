"""Whether a change is better: variants of a flow are tried on the same cases, scored and compared."""
