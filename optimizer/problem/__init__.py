"""Turns a snapshot into the compiled cluster."""
