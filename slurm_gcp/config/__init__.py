"""From a YAML file to typed settings."""
