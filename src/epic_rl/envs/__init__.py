"""Families of tasks: environments, parameter distributions, tables and streams. Private."""
