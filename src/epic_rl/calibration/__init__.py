"""Fitting a simulator to the logs of real machines, and describing their fleet as a family."""
