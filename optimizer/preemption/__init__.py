"""Victims for one pending pod: by CP-SAT, and by a plain search that checks it."""
