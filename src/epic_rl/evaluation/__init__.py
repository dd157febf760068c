"""Scoring a frozen controller on new tasks, and checking the conditions of its certificate. Private."""
