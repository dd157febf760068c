"""The HTML page of a run, and of a set of runs. Private."""
