"""Giving one task a policy of its own, in simulation or on a live machine. Private."""
