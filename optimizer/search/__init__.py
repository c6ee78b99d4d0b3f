"""Finds good end states: the combiner's models, and the heuristics that scale them."""
