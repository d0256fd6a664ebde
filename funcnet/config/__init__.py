"""Configs: YAML and overrides in, typed and frozen settings out."""
