"""Optimizers, clipping and gradient scaling."""
