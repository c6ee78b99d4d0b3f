"""A result as HTML tables, for Jupyter."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

from kubeplace.models.wording import listed, printable

_MAX_ROWS = 20


def html_tables(title: str, fields: Mapping[str, Any]) -> str:
    """Give each list of records a table, after one for the other fields."""
    summary, tables = [], []
    for name, value in fields.items():
        if isinstance(value, dict) and "kind" in value:  # a result inside this one
            tables.append(html_tables(name, value))
        elif value and isinstance(value, list) and isinstance(value[0], dict):
            tables.append(_table(f"{name} ({len(value):,})", value))
        elif name not in ("apiVersion", "kind") and value not in ([], {}):
            summary.append({"field": name, "value": value})
    return "".join([_table(title, summary), *tables])


def _table(caption: str, records: Sequence[Mapping[str, Any]]) -> str:
    shown = records[:_MAX_ROWS]
    columns = list(dict.fromkeys(key for record in shown for key in record))
    rows = [[_element("th", column) for column in columns]]
    rows += [[_element("td", record.get(column, "")) for column in columns] for record in shown]
    if len(records) > len(shown):
        rows.append([_element("td", f"and {len(records) - len(shown):,} more")])
    body = "".join(f"<tr>{''.join(row)}</tr>" for row in rows)
    # The classes keep Jupyter from reading dollar signs as mathematics.
    start = '<table class="tex2jax_ignore mathjax_ignore">'
    return f"{start}{_element('caption', caption)}{body}</table>"


def _element(tag: str, value: object) -> str:
    return f"<{tag}>{escape(printable(_text(value)))}</{tag}>"


def _text(value: object) -> str:
    if isinstance(value, dict):
        return f"({listed([f'{key}: {_text(one)}' for key, one in value.items()], 5)})"
    return listed([*map(_text, value)], 5) if isinstance(value, list) else str(value)
