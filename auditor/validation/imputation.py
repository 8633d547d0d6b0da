"""Calls the imputer and checks what it returns."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from auditor.validation.adapters import Imputer
from auditor.validation.arrays import BoolArray, FloatArray
from auditor.validation.dataset import UNKNOWN_LEVEL, Dataset, encode_frame
from auditor.validation.errors import ImputerError, wrap_user_errors
from auditor.validation.seeding import Stream, create_generator, seed_global_generators

MAX_IMPUTATIONS = 1000
# Allows for a round trip through float32 or a scaler.
_RELATIVE_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class Imputations:
    """The imputed data sets, and their encoding as imputation × row × column."""

    frames: list[pd.DataFrame]
    values: FloatArray


def run_imputer(
    imputer: Imputer, dataset: Dataset, mask: BoolArray, seed: int, stream: Stream, index: int = 0
) -> Imputations:
    """Impute a copy of the data in which the cells of `mask` are missing."""
    incomplete = dataset.frame.copy()
    for column in dataset.masked_columns:
        name = incomplete.columns[column]
        incomplete[name] = incomplete[name].mask(mask[:, column])
    with seed_global_generators(seed, stream, index), wrap_user_errors(ImputerError, "the imputer"):
        frames = _collect_frames(imputer(incomplete, create_generator(seed, stream, index)), dataset.frame)
    names = dataset.frame.columns
    try:
        values = np.array(
            [
                encode_frame(frame if frame.columns.equals(names) else frame[names], dataset.levels)
                for frame in frames
            ]
        )
    except (TypeError, ValueError) as error:
        raise ImputerError(
            f"the imputer returned a value of the wrong type for its column: {error}"
        ) from error
    _check_values(values, dataset, mask)
    return Imputations(frames, values)


def _collect_frames(returned: Any, original: pd.DataFrame) -> list[pd.DataFrame]:
    if isinstance(returned, pd.DataFrame) or getattr(returned, "ndim", None) == 2:
        returned = [returned]
    if not isinstance(returned, Iterable) or isinstance(returned, str | Mapping | pd.Series):
        raise ImputerError(
            f"the imputer returned {type(returned).__name__}; expected an iterable of imputed data frames"
        )
    # Each is copied as it arrives, because a generator may yield one frame that it goes on updating.
    frames = [_align_frame(item, original) for item in islice(returned, MAX_IMPUTATIONS + 1)]
    if len(frames) < 2:
        raise ImputerError(
            f"the imputer returned {'only one data set' if frames else 'no data set'}; multiple imputation "
            "requires at least 2 imputed data sets, in a list or from a generator"
        )
    if len(frames) > MAX_IMPUTATIONS:
        raise ImputerError(f"the imputer returned more than the limit of {MAX_IMPUTATIONS:,} data sets")
    return frames


def _align_frame(item: Any, original: pd.DataFrame) -> pd.DataFrame:
    """Return a copy of `item` with the rows and the index of `original`."""
    if isinstance(item, np.ndarray):
        if item.shape != original.shape:
            raise ImputerError(f"the imputer returned an array of shape {item.shape}, not {original.shape}")
        return pd.DataFrame(item, original.index, original.columns, copy=True)
    if not isinstance(item, pd.DataFrame):
        raise ImputerError(f"the imputer returned a {type(item).__name__} in place of an imputed data frame")
    if len(item) != len(original):
        raise ImputerError(f"the imputer returned {len(item):,} rows for data with {len(original):,} rows")
    if not item.columns.equals(original.columns):
        if item.columns.has_duplicates:
            raise ImputerError("the imputer returned a data frame with duplicate columns")
        if absent := [name for name in original.columns if name not in item.columns]:
            raise ImputerError(f"the imputer returned a data frame without the columns {absent}")
    if item.index.equals(original.index):
        return item.copy()
    # A default index is the result of `reset_index`, so its labels do not identify the original rows.
    is_reset = item.index.equals(pd.RangeIndex(len(item)))
    if not is_reset and item.index.is_unique and item.index.isin(original.index).all():
        return item.reindex(original.index)
    return item.copy().set_axis(original.index)


def _check_values(values: FloatArray, dataset: Dataset, mask: BoolArray) -> None:
    def reject_cells(is_invalid: BoolArray, message: str) -> None:
        if is_invalid.any():
            imputation, _, column = np.argwhere(is_invalid)[0].tolist()
            count = is_invalid[imputation, :, column].sum()
            location = f"column {dataset.get_name(column)!r} ({count:,} in data set {imputation + 1})"
            raise ImputerError(f"the imputer {message.format(location)}")

    visible = dataset.observed & ~mask
    magnitudes = np.where(visible, np.abs(dataset.values), 0)
    tolerance = _RELATIVE_TOLERANCE * (magnitudes + magnitudes.mean(axis=0))
    is_categorical = np.isin(np.arange(mask.shape[1]), list(dataset.levels))
    tolerance[:, is_categorical] = 0
    reject_cells(
        visible & ~(np.abs(values - dataset.values) <= tolerance),
        "changed observed cells in {}. It must keep the rows in order and write to missing cells only; "
        "remove a derived column from data and compute it in analyze",
    )
    reject_cells(np.isnan(values), "left missing values in {}. Impute the column or remove it from data")
    reject_cells(np.isinf(values), "returned infinite values in {}")
    reject_cells(is_categorical & (values == UNKNOWN_LEVEL), "returned labels that are not levels of {}")
