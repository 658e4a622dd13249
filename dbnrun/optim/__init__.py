"""Optimisers over explicit state, and schedules as functions."""
