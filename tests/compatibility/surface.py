"""Lists what a release offers, one line for each thing that a user's program can depend on.

Record a new release with `python -m tests.compatibility.surface > tests/fixtures/NAME/surface.txt`.
"""

import inspect
import json

import typer

from kubeplace import optimizer, plugins
from kubeplace.optimizer.cli import app
from kubeplace.optimizer.cli.schema import SCHEMAS
from tests.cli.running import kubeplace


def flags():
    for name, command in typer.main.get_command(app).commands.items():
        for parameter in command.params:
            repeats = " ..." * (parameter.multiple or parameter.nargs == -1)
            is_option = parameter.param_type_name == "option"
            for flag in parameter.opts if is_option else ["ARGUMENT"]:
                yield f"kubeplace {name} {flag}{repeats}"


def exports():
    for module in (optimizer, plugins):
        for name in module.__all__:
            yield f"{module.__name__}.{name}"
            if inspect.isfunction(exported := getattr(module, name)):
                for position, parameter in enumerate(
                    inspect.signature(exported).parameters.values()
                ):
                    if parameter.kind == parameter.POSITIONAL_OR_KEYWORD:
                        yield f"{module.__name__}.{name}({position}: {parameter.name})"


def fields(schema, path, definitions):
    """Yield the path of each field of a format, and each value that it is known to take."""
    if reference := schema.get("$ref"):
        schema = definitions[reference.rpartition("/")[2]]
    for value in schema.get("enum", [schema["const"]] if "const" in schema else []):
        yield f"{path}={value}"
    for name, field in schema.get("properties", {}).items():
        yield f"{path}.{name}"
        yield from fields(field, f"{path}.{name}", definitions)
    inner = [*schema.get("anyOf", ()), schema.get("items"), schema.get("additionalProperties")]
    for part in inner:
        if isinstance(part, dict):
            yield from fields(part, path, definitions)


def surface():
    lines = {*flags(), *exports()}
    for name in SCHEMAS:
        schema = json.loads(kubeplace("schema", name).stdout)
        lines.update(fields(schema, name, schema.get("$defs", {})))
    return lines


if __name__ == "__main__":
    print(*sorted(surface()), sep="\n")
