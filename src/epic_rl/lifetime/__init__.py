"""The loop that every method runs in, and the evaluation of its result. Private."""
