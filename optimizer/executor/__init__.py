"""Carries plans out on a live cluster."""
