"""Converts the sources that `diagnose` receives into one run."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from auditor.convergence import adapters, arviz_data, long_format, run_consistency, trace_tables, traces
from auditor.convergence.layouts import Layout, LayoutSchema, create_layout_error, identify_layout
from auditor.convergence.recorder import Recorder
from auditor.convergence.run import Imputations, Run
from auditor.tables.errors import InputError
from auditor.tables.reader import attribute_errors_to, read_raw_tables
from auditor.tables.table import Table, wrap_frame


@dataclass(frozen=True, eq=False)
class _SourceTable:
    """A table with its origin. One with no layout can only be the incomplete data."""

    source: Any
    table: Table
    layout: Layout | None


def load_run(arguments: Sequence[Any], settings: adapters.RunSettings) -> Run:
    sources = [
        source
        for argument in arguments
        for source in (argument if isinstance(argument, list | tuple) else [argument])
    ]
    match sources:
        case []:
            raise InputError("there is nothing to diagnose")
        case [path] if _is_netcdf_path(path):
            with attribute_errors_to(path):
                return Run(tuple(arviz_data.read_netcdf_traces(Path(path))))
        case _ if all(isinstance(source, str | os.PathLike | pd.DataFrame) for source in sources):
            return _load_tables(sources)
        case [Recorder() as recorder]:
            return recorder.build_run()
        case [Recorder(), *_]:
            raise InputError("give one Recorder alone: record every chain in it, with chain=")
        case [source] if arviz_data.is_arviz_data(source):
            return Run(tuple(arviz_data.extract_traces(source)))
        case [Mapping() as arrays]:
            return Run(tuple(traces.build_array_traces(arrays)))
        case [np.ndarray() as array]:
            variables = np.moveaxis(array, 2, 0) if array.ndim == 3 else [array]
            return Run(
                tuple(traces.build_array_traces({f"x{i}": values for i, values in enumerate(variables)}))
            )
        case [list() | tuple() | np.ndarray(), *_]:
            return Run(tuple(traces.build_array_traces({"x0": sources})))
        case _:
            return adapters.run_imputers(sources, settings)


def _is_netcdf_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in arviz_data.NETCDF_SUFFIXES


def _load_tables(sources: Sequence[Any]) -> Run:
    tables = [
        table for number, source in enumerate(sources, start=1) for table in _read_source(source, number)
    ]
    imputations = _load_imputations(tables)
    frames, trace_sources = [], []
    for entry in tables:
        if entry.layout and entry.layout.content.is_trace:
            with attribute_errors_to(entry.source):
                frames.append(trace_tables.convert_to_tidy(entry.table, entry.layout.content, imputations))
            trace_sources.append(entry.source)
    if not frames:
        return Run((), imputations)
    with attribute_errors_to(trace_sources[0] if len(trace_sources) == 1 else None):
        run_traces = traces.build_tidy_traces(pd.concat(frames, ignore_index=True))
    if imputations:
        run_consistency.require_same_run(run_traces, imputations)
    return Run(tuple(run_traces), imputations)


def _read_source(source: Any, number: int) -> list[_SourceTable]:
    with attribute_errors_to(source):
        if isinstance(source, pd.DataFrame):
            # A named index is used only if the columns alone have no layout.
            frame = source.reset_index(drop=True) if identify_layout(source.columns) else source
            tables = [wrap_frame(frame, f"table {number}")]
        elif _is_netcdf_path(source):
            raise InputError("give a NetCDF file alone")
        else:
            tables = read_raw_tables(Path(source), LayoutSchema())
        entries = [_SourceTable(source, table, identify_layout(table.frame.columns)) for table in tables]
        return [
            replace(entry, table=entry.layout.standardize_table(entry.table)) if entry.layout else entry
            for entry in entries
        ]


def _load_imputations(tables: list[_SourceTable]) -> Imputations | None:
    """Read the imputed data sets among `tables`, and reject a source from which no table is used."""
    candidates = [entry for entry in tables if entry.layout is None]
    used_entries = [entry for entry in tables if entry.layout]
    imputations = None
    for entry in tables:
        if entry.layout is None or entry.layout.content.is_trace:
            continue
        with attribute_errors_to(entry.source):
            incomplete = None
            if candidates and long_format.needs_incomplete_data(entry.table, entry.layout):
                if len(candidates) > 1:
                    raise InputError(f"{len(candidates)} other tables could be its incomplete data: give one")
                incomplete = candidates[0].table
                used_entries += candidates
            loaded = long_format.read_imputations(entry.table, entry.layout, incomplete)
            if imputations and not run_consistency.are_imputations_equal(imputations, loaded):
                raise InputError("this is a second set of completed data. Give one run at a time")
            imputations = loaded
    # A workbook may have other sheets, such as notes.
    for entry in candidates:
        if not any(entry.source is used.source for used in used_entries):
            with attribute_errors_to(entry.source):
                raise create_layout_error(entry.table.frame.columns)
    return imputations
