"""Reads imputed data sets that are stacked in one table, as R, Stata, SAS and SPSS write them."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from auditor.convergence import cells, traces
from auditor.convergence.layouts import STATA_INCOMPLETE_FLAG, STATA_LONG, Content, Layout
from auditor.convergence.run import Column, FloatArray, Imputations, IntArray
from auditor.tables.errors import InputError
from auditor.tables.table import Table, normalize_label

# The value label of imputation 0 in SPSS.
_ORIGINAL_DATA_LABEL = "original data"
_STATA_WIDE_HEADING = re.compile(r"_(\d+)_(.+)")
# Uniqueness is tested on this many rows first, which rejects most columns cheaply.
_UNIQUENESS_SAMPLE_SIZE = 1000


def needs_incomplete_data(table: Table, layout: Layout) -> bool:
    return layout.content is Content.LONG_DATA and 0 not in _parse_imputation_numbers(table, layout)


def read_imputations(table: Table, layout: Layout, incomplete: Table | None = None) -> Imputations:
    """Extract the imputed cells of `table`, by comparison with its imputation 0 or with `incomplete`."""
    if layout.content is Content.STATA_WIDE_DATA:
        table, layout = _stack_stata_wide(table), STATA_LONG
    numbers, data_set_indices = np.unique(_parse_imputation_numbers(table, layout), return_inverse=True)
    if numbers[0] != 0 and incomplete is None:
        raise InputError(
            f"there are no rows with {layout.imputation_column} 0, so the imputed cells are unknown. "
            "Give the "
            'incomplete data as a second file or, in R, write complete(imp, "long", include = TRUE)'
        )
    chains = tuple(str(number) for number in numbers if number)
    if not chains:
        raise InputError(f"every row has {layout.imputation_column} 0, so there are no imputed data sets")
    traces.require_chain_limit(len(chains))
    row_indices = _index_records(table, layout, numbers, data_set_indices)
    names = [
        name
        for name in table.frame.columns.drop(
            [*layout.required.values(), *layout.optional.values()], errors="ignore"
        )
        if not _holds_row_names(table.frame[name], len(numbers))
    ]
    originals = {} if incomplete is None else _match_incomplete_data(incomplete, names, row_indices.shape[1])
    columns = {}
    for name in names:
        values = table.parse_variable(name)
        encoder = cells.ColumnEncoder(name, values)
        data_sets = encoder.encode(values)[row_indices]
        if name in originals:
            data_sets = np.vstack([encoder.encode(originals[name]), data_sets])
        elif incomplete is not None:
            # A column that was added after the imputation is usable only if it holds nothing imputed.
            if not np.array_equal(data_sets[:-1], data_sets[1:], equal_nan=True):
                raise InputError(f"the cells do not match: the incomplete data have no column {name}")
            data_sets = np.vstack([data_sets[0], data_sets])
        columns[name] = _build_column(name, encoder, data_sets, chains)
    return Imputations(chains, None, columns)


def _parse_imputation_numbers(table: Table, layout: Layout) -> IntArray:
    name = layout.imputation_column
    if not is_numeric_dtype(table.frame[name]):
        numerals = table.parse_labels(
            name, lambda label: "0" if label.lower() == _ORIGINAL_DATA_LABEL else label
        )
        table = replace(table, frame=pd.DataFrame({name: numerals.to_numpy()}, table.frame.index))
    return table.parse_counts(name)


def _index_records(table: Table, layout: Layout, numbers: IntArray, data_set_indices: IntArray) -> IntArray:
    """Return the index in `table` of each record's row, as data set × record."""
    has_ids = layout.record_column in table.frame
    if has_ids:
        labels = table.frame[layout.record_column]
        table.reject_cells(labels.isna().to_numpy(), layout.record_column, "is empty")
    else:
        labels = pd.Series(data_set_indices).groupby(data_set_indices).cumcount() + 1
    record_indices, record_ids = pd.factorize(labels)
    record_count = len(record_ids)

    def create_error(flat_index: int, template: str) -> InputError:
        """Print a record's ID only if it is a row number, because row names may be identifiers."""
        data_set, record = divmod(flat_index, record_count)
        label = normalize_label(record_ids[record])
        if label.isdecimal() and int(label) <= record_count:
            description = f"{layout.record_column if has_ids else 'row'} {label}"
        else:
            description = f"the record of {table.format_location(int((record_indices == record).argmax()))}"
        problem = template.format(description)
        return InputError(f"the cells do not match: {layout.imputation_column} {numbers[data_set]} {problem}")

    flat_indices = data_set_indices * record_count + record_indices
    order = np.argsort(flat_indices, kind="stable")
    if (is_duplicate := np.diff(flat_indices[order]) == 0).any():
        raise create_error(int(flat_indices[order[is_duplicate.argmax()]]), "has {} twice")
    if len(order) == len(numbers) * record_count:
        return order.reshape(len(numbers), record_count)
    if layout is STATA_LONG and has_ids and numbers[0] == 0:
        # Stata's mlong style omits the complete records from every imputed data set.
        row_indices = np.full((len(numbers), record_count), -1)
        row_indices.flat[flat_indices] = np.arange(len(order))
        is_omitted = (row_indices[0] >= 0) & (row_indices[1:] < 0).all(axis=0)
        if STATA_INCOMPLETE_FLAG in table.frame:
            is_omitted &= table.parse_numbers(STATA_INCOMPLETE_FLAG)[row_indices[0]] != 1
        row_indices[:, is_omitted] = row_indices[0, is_omitted]
        if (row_indices >= 0).all():
            return row_indices
        raise create_error(int(row_indices.argmin()), "lacks {}")
    is_displaced = np.append(flat_indices[order], -1) != np.arange(len(order) + 1)
    raise create_error(int(is_displaced.argmax()), "lacks {}")


def _holds_row_names(column: pd.Series, data_set_count: int) -> bool:
    """Return whether `column` numbers the rows of the whole table, as R's X or SAS's Obs does."""
    is_candidate = data_set_count > 1 and column.iloc[:_UNIQUENESS_SAMPLE_SIZE].is_unique
    return bool(is_candidate and column.notna().all() and column.is_unique)


def _match_incomplete_data(incomplete: Table, names: list[str], record_count: int) -> dict[str, pd.Series]:
    """Return the columns of `incomplete` that `names` denote, in any letter case."""
    row_labels = incomplete.frame.index
    incomplete = incomplete.rename_columns([normalize_label(heading) for heading in incomplete.frame.columns])
    if len(incomplete.frame) < record_count and incomplete.frame.index.isin(row_labels[:record_count]).all():
        # The empty rows are records in which every variable is missing.
        incomplete = replace(incomplete, frame=incomplete.frame.reindex(row_labels[:record_count]))
    headings = {heading.casefold(): heading for heading in incomplete.frame.columns}
    if len(incomplete.frame) != record_count:
        raise InputError(
            f"the cells do not match: the incomplete data have {len(incomplete.frame)} records, "
            f"and each imputed data set has {record_count}"
        )
    try:
        return {
            name: incomplete.parse_variable(name if name in incomplete.frame else headings[name.casefold()])
            for name in names
            if name.casefold() in headings
        }
    except InputError as error:
        raise InputError(f"in the incomplete data, {error.message}") from error


def _stack_stata_wide(table: Table) -> Table:
    """Convert Stata's wide style, in which `_2_x` is imputation 2 of `x`, to its flong style."""
    renamings: dict[int, dict[str, str]] = {}
    names = {heading.casefold(): heading for heading in table.frame.columns}
    for heading in table.frame.columns:
        if (match := _STATA_WIDE_HEADING.fullmatch(heading)) and match[2].casefold() in names:
            name = match[2] if match[2] in table.frame else names[match[2].casefold()]
            renamings.setdefault(int(match[1]), {})[heading] = name
    if not renamings:
        raise InputError("the header has _mi_miss, but neither _mi_m nor imputed columns such as _1_x")
    traces.require_chain_limit(len(renamings))
    incomplete = table.frame.drop(
        columns=[heading for renaming in renamings.values() for heading in renaming]
    )
    data_sets = [incomplete.assign(_mi_m=0)]
    for number, renaming in renamings.items():
        imputed = table.frame[list(renaming)].rename(columns=renaming)
        data_sets.append(
            pd.concat([incomplete.drop(columns=imputed.columns), imputed], axis=1).assign(_mi_m=number)
        )
    return replace(table, frame=pd.concat(data_sets))


def _build_column(
    name: str, encoder: cells.ColumnEncoder, data_sets: FloatArray, chains: tuple[str, ...]
) -> Column:
    incomplete, completed = data_sets[0].copy(), data_sets[1:]
    tolerance = cells.compute_rounding_tolerance(incomplete)
    rows = np.flatnonzero(cells.find_written_cells(incomplete, completed, tolerance).any(axis=0))
    return cells.build_column(name, encoder, incomplete, rows, completed[:, np.newaxis, rows], chains)
