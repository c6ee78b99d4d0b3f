"""Rules that add to the objective."""
