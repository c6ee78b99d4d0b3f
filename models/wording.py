"""Figures, lists and advice as they read in tables, pages and messages."""

from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches

HOURS_A_MONTH = 730  # 365 * 24 / 12, as cloud price lists count


def money(amount: float) -> str:
    """Prices carry no currency sign: they are in whatever unit the input gave."""
    if abs(amount) >= 100:
        return f"{amount:,.2f}"
    digits = f"{amount:z.4f}"
    return digits[:-2] + digits[-2:].rstrip("0")


def in_column(amount: float) -> str:
    """With a fixed number of decimals, so that the points line up."""
    return f"{amount:z,.4f}"


def monthly(hourly: float) -> str:
    return f"{hourly * HOURS_A_MONTH:z,.2f}"


def percent(part: float, whole: float) -> str:
    share = 100 * part / whole if whole else 0
    return "<0.1%" if 1e-6 < share < 0.1 else f"{share:z,.1f}".removesuffix(".0") + "%"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[str], limit: int = 3) -> str:
    if len(names) <= limit + 1:  # "and 1 more" would be no shorter than the name
        return ", ".join(names)
    return f"{', '.join(names[:limit])} and {len(names) - limit:,} more"


def closest(word: str, known: Iterable[str], similarity: float = 0.8) -> str | None:
    """Return the known word that this one is most likely a misspelling of, if any."""
    by_lower = {name.lower(): name for name in known}
    close = get_close_matches(word[:100].lower(), by_lower, n=1, cutoff=similarity)
    return by_lower[close[0]] if close else None


def suggestion(word: str, known: Collection[str], otherwise: str | None = None) -> str:
    """Name the known word that was probably meant. Else say `otherwise`, or list them all."""
    if close := closest(word, known, 0.6):  # the word is wrong for sure, so a guess does no harm
        return f'Did you mean "{close}"?'
    return f"Use one of: {', '.join(filter(None, known))}." if otherwise is None else otherwise


def printable(text: str) -> str:
    """Spell out control characters, so that a name can neither drive a terminal nor hide text."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
