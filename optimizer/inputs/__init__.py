"""Turns users' files and objects into the types of `kubeplace.models`, or into an InputError."""

from kubeplace.optimizer.inputs.catalog import read_catalog
from kubeplace.optimizer.inputs.config import read_config
from kubeplace.optimizer.inputs.files.documents import read_document, read_documents
from kubeplace.optimizer.inputs.files.validation import validated
from kubeplace.optimizer.inputs.kubernetes.cluster import load
from kubeplace.optimizer.inputs.kubernetes.expansion import expand
from kubeplace.optimizer.inputs.plan import read_plan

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
