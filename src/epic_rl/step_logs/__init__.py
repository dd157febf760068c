"""Logs with a row for each step: reading them as people save them, and writing them from a simulator."""
