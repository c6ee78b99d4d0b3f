"""Prints models/keywords.py. Run it after changing an option:

python -m tests.tools.make_keywords > models/keywords.py
"""

from typing import Literal, get_args, get_origin

from kubeplace.models.options import OPTIONS, options_of, written_type

HEADER = '''"""The keywords of each API function, for editors and type checkers.

Generated from `Options` by `python -m tests.tools.make_keywords > models/keywords.py`.
"""

from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from threading import Event
from typing import Any, Literal, TypedDict

from kubeplace.models.catalog import Catalog
from kubeplace.models.config import Config
from kubeplace.models.pod import Pod
'''
PATH = "str | PathLike[str]"
# What a function takes besides what can be typed on the command line.
IN_PYTHON = {
    "config": f"{PATH} | Mapping[str, Any] | Config",
    "catalog": f"{PATH} | Catalog",
    "hold": "Callable[[Pod], str | None]",
    "stop": "Event",
}


def annotation(name):
    kind = written_type(name)
    if name in IN_PYTHON or OPTIONS[name].file:
        return IN_PYTHON.get(name, PATH)
    if get_origin(kind) is Literal:
        return "Literal[" + ", ".join(f'"{choice}"' for choice in get_args(kind)) + "]"
    generic = {"list": "Iterable[str]", "tuple": "Iterable[Any]", "Callable": "Callable[..., Any]"}
    return generic.get(kind.__name__, kind.__name__)


def source():
    commands = {command for option in OPTIONS.values() for command in option.commands}
    text, written = HEADER, {}
    for command in sorted(commands, key=lambda command: (len(options_of(command)), command)):
        names = options_of(command).keys()
        within = [base for base, keys in written.items() if keys <= names]
        base = max(within, key=lambda base: len(written[base]), default="TypedDict")
        own = [name for name in names if name not in written.get(base, ())]
        title = f"{command.title().replace('_', '')}Keywords"
        body = "".join(f"    {name}: {annotation(name)} | None\n" for name in own) or "    pass\n"
        text += f"\n\nclass {title}({base}, total=False):\n{body}"
        written[title] = names
    return text


if __name__ == "__main__":
    print(source(), end="")
