"""Talking to a live cluster: finding it, calling it, and reading it."""
