"""Runs the interpreter and the rules on one entry file, and merges such runs."""
