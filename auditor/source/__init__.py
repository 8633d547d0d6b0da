"""Files, notebooks, configuration and import resolution."""
