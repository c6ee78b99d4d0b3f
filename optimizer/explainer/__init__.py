"""Says where a pod may run and why not elsewhere, or what keeps a node in use."""
