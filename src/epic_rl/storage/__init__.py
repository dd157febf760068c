"""The files of a run. Private."""
