"""What agents do with a list of messages: pair calls with results, find calls in doubt, and fit it into a context."""
