"""What hovers, `explain` and `graph` show, computed from a trace and the source text."""
