"""All plugins' fragments in one CP-SAT model, solved tier by tier."""
