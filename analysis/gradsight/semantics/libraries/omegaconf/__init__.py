"""OmegaConf: its config trees, their interpolations, and its functions."""
