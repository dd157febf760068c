"""Policy models, the Gaussian over their weights, and the public policies. Private."""
