"""The table layouts that `diagnose` reads. Headings identify a layout, in any letter case."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from auditor.tables.errors import InputError, format_list
from auditor.tables.headers import Schema
from auditor.tables.table import Table, normalize_label

STATA_INCOMPLETE_FLAG = "_mi_miss"
_WIDE_TRACE_HINT = (
    ". A trace is in long format, with a row for each variable, chain and iteration. If each variable has a "
    'column, reshape it with pandas\' melt(["chain", "iteration"]) or R\'s pivot_longer'
)


class Content(Enum):
    LONG_DATA = auto()
    STATA_WIDE_DATA = auto()
    TIDY_TRACE = auto()
    MICE_TRACE = auto()
    STATA_TRACE = auto()
    SPSS_TRACE = auto()

    @property
    def is_trace(self) -> bool:
        return self not in (Content.LONG_DATA, Content.STATA_WIDE_DATA)


@dataclass(frozen=True, eq=False)
class Layout:
    """`required` and `optional` map lower-case headings to the column names that the readers use.

    In long data, `imputation_column` numbers the data sets, and `record_column` identifies a record in each.
    """

    content: Content
    required: Mapping[str, str]
    optional: Mapping[str, str] = field(default_factory=dict)
    imputation_column: str = ""
    record_column: str = ""

    def translate_heading(self, heading: object) -> str:
        """Return the standard name of one of the layout's columns, or else the heading as written."""
        return {**self.required, **self.optional}.get(_fold_heading(heading), normalize_label(heading))

    def find_missing_headings(self, headings: Iterable[object]) -> list[str]:
        folded_headings = set(map(_fold_heading, headings))
        return [heading for heading in self.required if heading not in folded_headings]

    def standardize_table(self, table: Table) -> Table:
        return table.rename_columns([self.translate_heading(heading) for heading in table.frame.columns])


def _define_long_layout(imputation_column: str, record_column: str = "", *other_columns: str) -> Layout:
    optional = {name.casefold(): name for name in (record_column, *other_columns) if name}
    required = {imputation_column.casefold(): imputation_column}
    return Layout(Content.LONG_DATA, required, optional, imputation_column, record_column)


STATA_LONG = _define_long_layout("_mi_m", "_mi_id", STATA_INCOMPLETE_FLAG)
_TIDY_TRACE = Layout(
    Content.TIDY_TRACE,
    {name: name for name in ("variable", "chain", "iteration", "value")},
    {"summary": "summary"},
)
_MICE_TRACE = Layout(
    Content.MICE_TRACE,
    {"var1": "variable", "var2": "iteration", "var3": "chain", "freq": "value"},
    {"summary": "summary"},
)
# The first match applies, so a layout precedes those whose required headings it includes.
_LAYOUTS = (
    Layout(
        Content.SPSS_TRACE,
        {"imputation_": "chain", "iteration_": "iteration", "summarystatistic_": "summary"},
    ),
    _define_long_layout(".imp", ".id"),
    STATA_LONG,
    # Stata's `mi export ice`.
    _define_long_layout("_mj", "_mi"),
    # SAS, whose version 5 transport files truncate names to 8 characters.
    _define_long_layout("_Imputation_"),
    _define_long_layout("_IMPUTAT"),
    # SPSS.
    _define_long_layout("Imputation_"),
    Layout(Content.STATA_WIDE_DATA, {STATA_INCOMPLETE_FLAG: STATA_INCOMPLETE_FLAG}),
    _TIDY_TRACE,
    _MICE_TRACE,
    Layout(Content.STATA_TRACE, {"m": "chain", "iter": "iteration"}),
)


class LayoutSchema(Schema):
    """Lets the file readers locate the header of any layout."""

    def is_header(self, fields: Sequence[str]) -> bool:
        return identify_layout(fields) is not None

    def find_label_columns(self, headings: Sequence[str]) -> set[int]:
        layout = identify_layout(headings)
        if layout not in (_TIDY_TRACE, _MICE_TRACE):
            return set()
        assert layout is not None
        return {
            index for index, name in enumerate(map(layout.translate_heading, headings)) if name != "value"
        }


def identify_layout(headings: Iterable[object]) -> Layout | None:
    headings = list(headings)
    return next((layout for layout in _LAYOUTS if not layout.find_missing_headings(headings)), None)


def create_layout_error(headings: Iterable[object]) -> InputError:
    """Return the error for `headings` that match no layout."""
    headings = list(headings)
    for layout in (_TIDY_TRACE, _MICE_TRACE):
        if len(missing_headings := layout.find_missing_headings(headings)) <= len(layout.required) // 2:
            hint = _WIDE_TRACE_HINT * ("value" in missing_headings)
            return InputError(f"the header has no column called {format_list(missing_headings)}{hint}")
    return InputError(
        f"the columns ({format_list(str(heading)[:30] for heading in headings)}) are not those of chains. "
        "Expected variable, chain, iteration and value; Var1, Var2, Var3 and Freq, as in mice's chainMean; "
        "or imputed data sets numbered by .imp, _mi_m, _Imputation_ or Imputation_"
    )


def _fold_heading(heading: object) -> str:
    return normalize_label(heading).casefold()
