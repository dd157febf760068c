"""The trainer, and the evaluation and certification of what it learned. Private."""
