"""Networks, action distributions, the normaliser and the world policy. Private."""
