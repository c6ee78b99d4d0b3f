"""Orders the way from the input to an end state into safe waves."""
