"""Renders a `verify` result as text, HTML or JSON."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from io import StringIO
from typing import Any

import numpy as np
from rich import box
from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from auditor.report.formatting import escape_unprintable, format_count
from auditor.verifier.formatting import format_list, format_value
from auditor.verifier.result import RecordReport, Row, Step, VerifyResult

FORMAT_VERSION = 1
_STYLES = {"pass": "bold green", "fail": "bold red", "inconclusive": "bold yellow"}
_MAX_RECORDS, _MAX_ROWS, _MAX_FIELDS = 8, 16, 6
_HTML_TEMPLATE = '<pre style="font-family:monospace;line-height:1.25">{code}</pre>'


def build_renderable(report: VerifyResult) -> RenderableType:
    order = ["fail", "inconclusive", "pass"]
    numbered = sorted(enumerate(report.records), key=lambda pair: order.index(pair[1].verdict))
    parts: list[RenderableType] = [*_build_headline(report)]
    for index, record in sorted(numbered[:_MAX_RECORDS], key=lambda pair: pair[0]):
        parts += [
            Text(),
            _build_title(index, record),
            Padding(Group(*_build_details(record)), (0, 0, 0, 2), expand=False),
        ]
    if len(numbered) > _MAX_RECORDS:
        parts += [
            Text(),
            Text(f"{format_count(len(numbered) - _MAX_RECORDS, 'more record')}: see report.records."),
        ]
    return Group(*parts)


def _record_console_output(report: VerifyResult) -> Console:
    console = Console(file=StringIO(), width=100, record=True, force_jupyter=False)
    console.print(build_renderable(report))
    return console


def render_text(report: VerifyResult) -> str:
    return "\n".join(line.rstrip() for line in _record_console_output(report).export_text().splitlines())


def render_html(report: VerifyResult) -> str:
    return _record_console_output(report).export_html(inline_styles=True, code_format=_HTML_TEMPLATE)


def build_dict(report: VerifyResult) -> dict[str, Any]:
    fields = ("verdict", "method", "causes", "tolerance", "calls")
    return {
        "version": FORMAT_VERSION,
        **{name: getattr(report, name) for name in fields},
        "pattern": _describe_failure_pattern(report.records),
        "records": [
            _convert_to_json_value({**vars(record), "causes": record.causes}) for record in report.records
        ],
    }


def render_json(report: VerifyResult) -> str:
    return json.dumps(build_dict(report), indent=2, allow_nan=False)


def _convert_to_json_value(value: Any) -> Any:
    """Convert `value` to JSON types. Non-finite floats become the strings "inf", "-inf" and "nan"."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {str(key): _convert_to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_json_value(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    return value if value is None or isinstance(value, int | str) else str(value)


def _build_headline(report: VerifyResult) -> Iterator[Text]:
    matching_count = sum(record.verdict == report.verdict for record in report.records)
    fraction = f"{matching_count:,} of {format_count(len(report.records), 'record')}"
    causes = f": {', '.join(report.causes)}" if report.causes else ""
    verdict = (report.verdict.upper(), _STYLES[report.verdict])
    yield Text.assemble(
        verdict, f" for {fraction} ({report.method}, {format_count(report.calls, 'call')}){causes}"
    )
    if pattern := _describe_failure_pattern(report.records):
        yield Text(escape_unprintable(pattern))


def _describe_failure_pattern(records: Sequence[RecordReport]) -> str | None:
    """Describe the field that separates failing from passing records, preferring one with few values."""
    failing = [report.record for report in records if report.verdict == "fail"]
    passing = [report.record for report in records if report.verdict == "pass"]
    if not failing or not passing:
        return None
    candidates = []
    for name in failing[0]:
        failing_values, passing_values = (
            {format_value(record.get(name)): record.get(name) for record in group}
            for group in (failing, passing)
        )
        if not failing_values.keys() & passing_values.keys():
            continuous = any(
                isinstance(value, float) and not value.is_integer() for value in failing_values.values()
            )
            candidates.append(
                (
                    (len(failing_values), continuous, len(passing_values)),
                    f"{name} = {format_list(list(failing_values.values()), 'or')}",
                )
            )
    min_cost = min((cost for cost, _ in candidates), default=None)
    conditions = [condition for cost, condition in candidates if cost == min_cost]
    return f"Only records with {' and '.join(conditions[:3])} fail." if conditions else None


def _build_title(index: int, record: RecordReport) -> Text:
    fields = [f"{name} = {format_value(value)}" for name, value in list(record.record.items())[:_MAX_FIELDS]]
    fields += ["…"] * (len(record.record) > _MAX_FIELDS)
    title = escape_unprintable(f"Record {index}" + (f" ({', '.join(fields)})" if fields else ""))
    return Text.assemble(
        (title, "bold"), ": ", (record.verdict, _STYLES[record.verdict]), f", {record.method}"
    )


def _build_details(record: RecordReport) -> Iterator[RenderableType]:
    for cause, message in record.explanations:
        yield Text.assemble((cause, "red"), ": ", escape_unprintable(message))
    yield Text(escape_unprintable(record.summary))
    for note in record.notes:
        yield Text(escape_unprintable(note), style="dim")
    if record.rows:
        yield _build_table(record)


def _compute_discrepancy(row: Row) -> float:
    return row.target if row.update is None else abs(row.update - row.target) + 1e-9 * abs(row.target)


def _build_table(record: RecordReport) -> Table:
    has_moves = isinstance(record.rows[0].value, Step)
    prefix = "Δ " if has_moves else ""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.add_column("move" if has_moves else "x", overflow="fold")
    for heading in (
        f"covariate\n{prefix}log f(x|z)",
        f"likelihood\n{prefix}log f(y|x,z)",
        f"target\n{record.rows_hold if record.method != 'statistical' else 'probability'}",
        f"update\n{record.rows_hold}",
    ):
        table.add_column(heading, justify="right")
    selected = sorted(range(len(record.rows)), key=lambda index: -_compute_discrepancy(record.rows[index]))[
        :_MAX_ROWS
    ]
    for index in sorted(selected):
        value, *numbers = record.rows[index]
        label = escape_unprintable(" → ".join(map(format_value, value if has_moves else [value])))
        cells = ["–" if number is None else f"{number + 0.0:.6g}" for number in numbers]
        is_largest = index == selected[0] and record.verdict == "fail"
        table.add_row(Text(label), *cells, style="red" if is_largest else None)
    if len(selected) < len(record.rows):
        table.caption = f"The {len(selected)} values of {len(record.rows):,} with the widest gaps."
    return table
