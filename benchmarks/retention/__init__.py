"""Lives of conflicting phases: what is kept of each, against learning it alone."""
