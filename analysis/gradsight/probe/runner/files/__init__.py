"""Sends a run's writes to copies in its scratch folder, so that it goes on where the guard would stop it."""
