"""From logs to a controller that holds: fleets, a robot, public logs, and the fit's own promises."""
