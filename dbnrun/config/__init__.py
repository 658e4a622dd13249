"""Strict YAML configs."""
