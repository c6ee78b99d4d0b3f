"""`kubeplace schema`."""

import json
from pkgutil import resolve_name
from typing import Annotated

from typer import Argument

from kubeplace.models.errors import InputError
from kubeplace.optimizer.cli.output import write_stdout

SCHEMAS = {
    "configuration": "kubeplace.models.config:Config",
    "plan": "kubeplace.models.results:Plan",
    "verification": "kubeplace.models.results:Verification",
    "explanation": "kubeplace.models.results:Explanation",
    "node-explanation": "kubeplace.models.results:NodeExplanation",
    "capacity-plan": "kubeplace.models.fleet:CapacityPlan",
    "scenarios": "kubeplace.models.sweep:Scenarios",
    "sweep": "kubeplace.models.sweep:Sweep",
    "apply-result": "kubeplace.models.outcomes:ApplyResult",
    "rebalance-result": "kubeplace.models.outcomes:RebalanceResult",
    "uncordon-result": "kubeplace.models.outcomes:UncordonResult",
}
_NAMES = ", ".join(SCHEMAS)


def schema(
    name: Annotated[
        str, Argument(metavar="NAME", help=f"One of {_NAMES}.", autocompletion=lambda: [*SCHEMAS])
    ],
) -> None:
    """Print the JSON Schema of a file or a result."""
    if name not in SCHEMAS:
        raise InputError(f'there is no schema "{name}". Choose one of {_NAMES}.')
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    document = dialect | resolve_name(SCHEMAS[name]).model_json_schema()
    write_stdout(json.dumps(document, indent=2) + "\n")
