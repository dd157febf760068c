"""A life: its trainer, its stream of tasks, and its certificates and measures. Private."""
