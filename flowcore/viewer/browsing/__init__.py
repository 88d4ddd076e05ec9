"""The pages that are about more than one run: the runs of a journal, a thread, and all that waits."""
