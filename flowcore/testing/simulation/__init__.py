"""The outside of a simulated run, and the story of what happened in it."""
