"""Checks a document against a pydantic model, and words what is wrong for its writer."""

from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from kubeplace.models.errors import InputError
from kubeplace.models.wording import suggestion
from kubeplace.optimizer.inputs.files.fields import shown

Model = TypeVar("Model", bound=BaseModel)

_WORDING = {
    "model_type": "Input should be a mapping",
    "dict_type": "Input should be a mapping",
    "tuple_type": "Input should be a list",
}


def validated(model: type[Model], data: object, origin: str) -> Model:
    """Build the model, or raise an InputError that names `origin`, the key, the value and a fix."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problems = [f"{origin}: {_problem(model, found)}" for found in error.errors()[:5]]
        raise InputError("\n".join(problems)) from None


def _problem(model: type[BaseModel], error: ErrorDetails) -> str:
    location = error["loc"]
    steps = (
        f"[{step}]" if isinstance(step, int) else f".{step if step.isprintable() else shown(step)}"
        for step in location
    )
    path = "".join(steps).removeprefix(".")
    if error["type"] == "missing":
        return f"{path}: is missing."
    if error["type"] == "extra_forbidden":
        known = _keys_at(model, location[:-1])
        return (
            f"{path}: is not a known key. {suggestion(str(location[-1]), known) if known else ''}"
        )
    message = _WORDING.get(error["type"], error["msg"]).removeprefix("Value error, ").rstrip(".")
    if message.startswith("Input should"):
        message = shown(error["input"]) + message.removeprefix("Input")
    return f"{path}: {message}." if path else f"{message}."


def _keys_at(annotation: Any, location: tuple[int | str, ...]) -> list[str]:
    """Return the keys of the model that the location leads to."""
    if get_origin(annotation) in (dict, list, tuple):
        item = get_args(annotation)[-1 if get_origin(annotation) is dict else 0]
        return _keys_at(item, location[1:])
    if not (isinstance(annotation, type) and issubclass(annotation, BaseModel)):
        return [key for option in get_args(annotation) for key in _keys_at(option, location)]
    fields = {name: field for name, field in annotation.model_fields.items() if not field.exclude}
    if not location:
        return [field.alias or name for name, field in fields.items()]
    return [
        key
        for name, field in fields.items()
        if location[0] in (name, field.alias)
        for key in _keys_at(field.annotation, location[1:])
    ]
