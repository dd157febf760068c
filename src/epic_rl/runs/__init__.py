"""Settings, and the files of a run. Private."""
