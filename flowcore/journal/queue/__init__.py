"""What an engine keeps in a journal: runs that wait for a worker, their orders, and their live text."""
