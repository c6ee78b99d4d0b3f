"""Replays a plan without a solver. It shares only the plugins' twins with the search."""
