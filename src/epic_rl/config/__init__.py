"""Settings: their sections, their sources, and how those combine. Private."""
