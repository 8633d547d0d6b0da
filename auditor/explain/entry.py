"""One item of the report, as labelled rows. Formulas and names are enclosed in backticks."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import libcst as cst

from auditor.findings import Span
from auditor.ir.events import ControlContext, Site

EntryKind = Literal["update", "derived term", "imputation model"]


class Location(NamedTuple):
    span: Span
    caller: Span | None = None


@dataclass(frozen=True)
class Row:
    label: str
    text: str
    locations: tuple[Location, ...] = ()


@dataclass(frozen=True)
class Entry:
    kind: EntryKind
    title: str
    span: Span
    rows: tuple[Row, ...]


def get_locations(site: Site | None, context: ControlContext | None = None) -> tuple[Location, ...]:
    """Return the location of `site` with its innermost caller, or nothing if `site` is `None`."""
    if site is None:
        return ()
    # An entry point that has no caller is entered at its own parameter list.
    calls = [call for call in context.calls if not isinstance(call.syntax, cst.Parameters)] if context else []
    return (Location(site.span, calls[-1].span if calls else None),)


def merge_rows(rows: Iterable[Row]) -> tuple[Row, ...]:
    """Merge the rows that have equal label and text, keeping all their locations."""
    locations: dict[tuple[str, str], dict[Location, None]] = {}
    for row in rows:
        locations.setdefault((row.label, row.text), {}).update(dict.fromkeys(row.locations))
    return tuple(Row(label, text, tuple(row_locations)) for (label, text), row_locations in locations.items())
