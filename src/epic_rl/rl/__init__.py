"""Losses, advantages, optimisers and replay, as pure functions where they can be. Private."""
