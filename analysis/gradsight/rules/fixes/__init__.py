"""Each rule's witness and candidate fixes, best first. They go by syntax; the probe decides."""
