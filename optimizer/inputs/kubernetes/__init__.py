"""Turns Kubernetes objects into a snapshot."""
