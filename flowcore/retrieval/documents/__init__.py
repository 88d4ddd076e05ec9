"""Files to passages: one reader a format, and one way of cutting what they read."""
