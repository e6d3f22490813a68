"""Reading programs: decoding, notebooks, tolerant parsing and positions."""
