"""Turns the autograd graph behind one tensor into a picture that a person can read."""
