"""Source in, findings and facts out, with real torch as the judge. See docs/testing.md."""
