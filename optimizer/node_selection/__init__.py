"""Which nodes to pay for, and the least that any choice can cost."""
