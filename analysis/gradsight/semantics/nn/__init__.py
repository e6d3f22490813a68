"""Modules: registration, containers, layers and their helpers."""
