"""Many `plan` and `capacity` runs side by side."""
