"""A project's own settings and files: configuration, discovery, suppressions, baselines."""
