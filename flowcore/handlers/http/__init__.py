"""The one layer under flowcore's HTTP calls: connections that outlive a run, and what each status means."""
