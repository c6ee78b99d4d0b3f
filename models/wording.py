"""Figures and lists as they read in tables and pages."""

from collections.abc import Sequence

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


def printable(text: str) -> str:
    """Spell out control characters, so that a name can neither drive a terminal nor hide text."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
