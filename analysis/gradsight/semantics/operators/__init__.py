"""Torch's stateless operators and layers, as pure functions of what is known about their arguments."""
