"""MuJoCo robots: their model files, physics, rules and simulators. Private."""
