"""Hydra: the config that it composes, and the objects that it builds from one."""
