"""Turns files into plain values, within limits, and words what is wrong with them."""
