"""Training: the plugin interface, the one loop, and the registry of methods."""
