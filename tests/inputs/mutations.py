"""Damages valid input, in its values or in its bytes."""

import copy

VALUES = [
    *(None, True, 0, -1, 1.5, 2**31 - 1, 2**70, 1e308, float("nan")),
    *("", "x", "0", "1E", "100%", "[bold]<b>", "a\nb", "\ud800", "²"),
    *([], {}, [None], ["x"], [[]], [{}], {"x": "y"}, {"x": {"y": [1]}}),
]
SPLINTERS = [*(bytes([byte]) for byte in b"\0\xff\n\r\t \"',;:-#&*!%[]{}|>.e9"), b"---\n", b"<<: "]


def places(value, path=()):
    """Yield the path of every value inside `value`."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from places(value[key], (*path, key))


def replaced(document, path, value):
    if not path:
        return value
    changed = copy.copy(document)
    changed[path[0]] = replaced(document[path[0]], path[1:], value)
    return changed


def with_wrong_values(document, rng):
    for _ in range(rng.choice((1, 1, 2))):
        document = replaced(document, rng.choice(list(places(document))), rng.choice(VALUES))
    return document


def with_wrong_bytes(data, rng):
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        dropped = rng.choice((0, 0, 1, 1, 5, 40, len(data)))
        data = data[:at] + rng.choice([b"", *SPLINTERS]) + data[at + dropped :]
    return data
