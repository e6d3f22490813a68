"""Random programs, on which gradsight must agree with real torch."""
