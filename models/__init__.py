"""Data: Kubernetes input, the compiled cluster, configuration and results."""
