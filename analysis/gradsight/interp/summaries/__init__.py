"""Repeats a call by copying what it made and changed, where running it again would show nothing new."""
