"""Kubernetes quantities, in exact arithmetic."""

import math
import re
from fractions import Fraction
from functools import lru_cache

from kubeplace.optimizer.inputs.files.fields import Fields, scalar_text

# Thousandths of a unit, by resource: the precision that the API server stores.
Millis = dict[str, int]

_SUFFIXES = {f"{letter}i": Fraction(1024) ** power for power, letter in enumerate("KMGTPE", 1)} | {
    letter.strip(): Fraction(1000) ** power for power, letter in enumerate("num kMGTPE", -3)
}
_QUANTITY = re.compile(
    r"([+-]?(?:[0-9]{1,40}\.?[0-9]{0,40}|\.[0-9]{1,40}))(?:[eE]([+-]?[0-9]{1,2})|([A-Za-z]*))"
)
_MISSPELT = re.compile(r"([0-9.]{1,40}) *([KMGTPE])(i?)B?", re.IGNORECASE)


@lru_cache(maxsize=1 << 16)
def parse_millis(text: str) -> int | None:
    """Return thousandths, rounded up, or None if this is no quantity."""
    match = _QUANTITY.fullmatch(text.strip())
    if not match:
        return None
    number, exponent, suffix = match.groups()
    factor = Fraction(10) ** int(exponent) if exponent else _SUFFIXES.get(suffix)
    if factor is None:
        return None
    exact = Fraction(number) * factor * 1000
    return math.ceil(exact) if exact >= 0 else math.floor(exact)


def whole_units(resource: str, millis: int) -> int:
    """Round as the scheduler does: cpu stays in millicores, all else goes up to a whole unit."""
    return millis if resource == "cpu" else -(-millis // 1000)


def how_to_write(resource: str, text: str) -> str:
    if resource == "cpu":
        return 'Write cores, as "0.5", or millicores, as "500m".'
    if match := _MISSPELT.fullmatch(text.strip()):
        number, letter = match[1], match[2].upper()
        decimal = letter.replace("K", "k")
        return f'Write "{number}{letter}i" (binary) or "{number}{decimal}" (decimal).'
    return 'Write a number with an optional suffix, such as "2" or "512Mi".'


def read_millis(fields: Fields, key: str) -> int:
    if not fields.has(key):
        return 0
    text = scalar_text(fields.data[key]) or ""
    millis = parse_millis(text)
    if millis is None:
        raise fields.wrong(key, "a Kubernetes quantity", how_to_write(key, text))
    if millis < 0:
        raise fields.wrong(key, "zero or more")
    return millis


def read_bytes(fields: Fields, key: str) -> int:
    return whole_units("storage", read_millis(fields, key))


def read_amounts(fields: Fields, key: str) -> Millis:
    """Read a resource list, such as a container's requests."""
    if not fields.has(key):
        return {}
    amounts = fields.child(key)
    for name in amounts.data:
        # "CPU" or "Memory" would else pass for a resource that no node has.
        if not (
            isinstance(name, str) and name.isprintable() and ("/" in name or name[:4].islower())
        ):
            raise amounts.error(
                ascii(name), 'is no resource name. Write "cpu", "memory" and so on.'
            )
    return {name: read_millis(amounts, name) for name in amounts.data}
