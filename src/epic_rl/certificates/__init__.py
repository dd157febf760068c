"""The bounds, as float64 maths with no JAX and no files. Private."""
