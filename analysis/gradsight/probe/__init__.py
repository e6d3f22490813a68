"""Verifies fixes by running the user's program on real torch."""
