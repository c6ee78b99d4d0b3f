"""Reads `--config`: kubeplace's own configuration, or kube-scheduler's."""

from collections.abc import Mapping
from typing import Any

from kubeplace.models.config import Config
from kubeplace.models.errors import InputError
from kubeplace.optimizer.inputs.files.documents import FilePath, name_of, read_document
from kubeplace.optimizer.inputs.files.fields import Fields
from kubeplace.optimizer.inputs.files.validation import validated
from kubeplace.optimizer.inputs.scheduler_config import from_scheduler


def read_config(source: FilePath | Mapping[str, Any] | Config) -> Config:
    if isinstance(source, Config):
        return source
    if isinstance(source, Mapping):
        data, origin = dict(source), "config"
    else:
        data, origin = read_document(source, "a configuration"), name_of(source)
    fields = Fields(data, origin)
    kinds = ("Configuration", "KubeSchedulerConfiguration")
    if fields.choice("kind", kinds, kinds[0]) != kinds[0]:
        return from_scheduler(fields, origin)
    if "notices" in data:
        raise InputError(f"{origin}: notices: is not a known key. Remove it.")
    # A key with nothing after it, as when its lines are commented out, takes its default.
    settings = _without_nulls(data)
    if isinstance(plugins := settings.get("plugins"), dict):
        settings["plugins"] = {name: _without_nulls(one) for name, one in plugins.items()}
    if "movable" in settings:
        settings["movable"] = _without_nulls(settings["movable"])
    return validated(Config, settings, origin)


def _without_nulls(section: Any) -> Any:
    if isinstance(section, dict):
        return {key: value for key, value in section.items() if value is not None}
    return {} if section is None else section
