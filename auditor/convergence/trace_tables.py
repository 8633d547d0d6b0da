"""Converts each layout of a trace to the tidy one."""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from auditor.convergence import run_consistency, traces
from auditor.convergence.layouts import Content
from auditor.convergence.run import Imputations
from auditor.tables.errors import InputError
from auditor.tables.table import Table

_STATA_HEADING = re.compile(r"(.+)_(mean|sd)", re.IGNORECASE)
# SPSS writes "Std. Deviation" or "Standard Deviation".
_SPSS_DEVIATION_LABEL = re.compile(r"st\w*\.? ?dev\w*", re.IGNORECASE)


def convert_to_tidy(table: Table, content: Content, imputations: Imputations | None) -> pd.DataFrame:
    """Return a frame of `TIDY_COLUMNS`, whose variables are spelled as in `imputations`."""
    resolve_name: Callable[[str], str] = imputations.resolve_name if imputations else str
    keys = pd.DataFrame(
        {
            "chain": table.parse_labels("chain", lambda label: re.sub(r"(?i)^chain\s*(?=\d)", "", label)),
            "iteration": table.parse_counts("iteration"),
        }
    )
    if content is Content.STATA_TRACE:
        matches = [match for heading in table.frame.columns if (match := _STATA_HEADING.fullmatch(heading))]
        return _concatenate_columns(
            [
                keys.assign(
                    variable=resolve_name(match[1]),
                    summary=match[2].lower(),
                    value=table.parse_numbers(match[0]),
                )
                for match in matches
            ],
            "the header has m and iter, but no column such as x_mean or x_sd",
        )
    if content is Content.SPSS_TRACE:
        keys["summary"] = table.parse_labels(
            "summary", lambda label: _SPSS_DEVIATION_LABEL.sub("sd", label).lower()
        )
        return _concatenate_columns(
            [
                keys.assign(variable=resolve_name(name), value=table.parse_numbers(name))
                for name in table.frame.columns.drop(keys.columns)
                if is_numeric_dtype(table.parse_variable(name))
            ],
            "the iteration history has no variables",
        )
    has_summaries = "summary" in table.frame
    tidy = keys.assign(
        variable=table.parse_labels("variable", resolve_name),
        summary=table.parse_labels("summary", _normalize_summary)
        if has_summaries
        else traces.UNNAMED_SUMMARY,
        value=table.parse_numbers("value"),
    )
    return _name_mice_summary(tidy, table.name or "", imputations) if content is Content.MICE_TRACE else tidy


def _concatenate_columns(frames: list[pd.DataFrame], message_if_empty: str) -> pd.DataFrame:
    if not frames:
        raise InputError(message_if_empty)
    return pd.concat(frames, ignore_index=True)


def _normalize_summary(label: str) -> str:
    """Fold the case of one word: "Mean" is "mean", but "share of A" is not "share of a"."""
    return label if " " in label else label.lower()


def _name_mice_summary(tidy: pd.DataFrame, table_name: str, imputations: Imputations | None) -> pd.DataFrame:
    """Distinguish chainMean from chainVar, which share a header, by the imputed data or else by name."""
    summary = None
    if imputations:
        summary = run_consistency.identify_summary(traces.build_tidy_traces(tidy), imputations)
    if summary is None and (suffix := re.search(r"(mean|var)(iance)?s?$", table_name.lower())):
        summary = suffix[1]
    if summary == "var" and not (tidy["value"] < 0).any():
        # mice plots the standard deviation too, and it is less skewed than the variance.
        return tidy.assign(summary="sd", value=np.sqrt(tidy["value"]))
    return tidy.assign(summary=summary or f"value in {table_name}")
