"""Turns users' files and objects into the types of `kubeplace.models`, or into an InputError."""

from kubeplace.optimizer.reading.catalog import read_catalog
from kubeplace.optimizer.reading.cluster import load
from kubeplace.optimizer.reading.config import read_config
from kubeplace.optimizer.reading.documents import read_document, read_documents
from kubeplace.optimizer.reading.expansion import expand
from kubeplace.optimizer.reading.plan import read_plan
from kubeplace.optimizer.reading.validation import validated

__all__ = [
    "expand",
    "load",
    "read_catalog",
    "read_config",
    "read_document",
    "read_documents",
    "read_plan",
    "validated",
]
