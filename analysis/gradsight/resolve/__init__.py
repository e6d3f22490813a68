"""Where an import leads: workspace files, environments and installed packages."""
