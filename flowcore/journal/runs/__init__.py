"""The table of runs: their rows and summaries, finding and deleting them, and the threads that they make up."""
