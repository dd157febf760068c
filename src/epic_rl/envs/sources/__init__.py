"""What builds the environment of a task."""
