"""Writes what the search found as a Plan, in users' names and words."""
