"""Grad modes, the backward walk, `.grad` and custom functions."""
