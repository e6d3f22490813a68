"""Minimal text edits on syntax nodes. Each helper gives None where it cannot edit safely."""
