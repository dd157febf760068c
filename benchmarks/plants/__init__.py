"""Small plants that differ in kind, each with a requirement and a classical controller that meets it."""
