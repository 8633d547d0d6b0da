"""Selects the observed cells that each replication hides."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from auditor.validation.arrays import BoolArray, FloatArray
from auditor.validation.dataset import Dataset, find_columns
from auditor.validation.errors import ValidationError
from auditor.validation.seeding import Stream, create_generator

MAX_FRACTION = 0.5
_MIN_VISIBLE = 2


@dataclass(frozen=True, eq=False)
class MaskingPlan:
    """`probabilities` has each row's probability that an observed cell of a masked column is hidden."""

    fraction: float
    depends_on: tuple[str, ...]
    probabilities: FloatArray
    seed: int

    def draw_mask(self, dataset: Dataset, replication: int) -> BoolArray:
        """Return the hidden cells as row × column.

        Consecutive replications form a cycle that shifts the same uniform draws, as in cross-validation.
        Each cycle thus hides every cell about equally often, and no outlier is left out by chance.
        """
        cycle_length = math.ceil(1 / self.fraction)
        cycle, step = divmod(replication, cycle_length)
        rng = create_generator(self.seed, Stream.MASK, cycle)
        observed = dataset.observed
        mask = np.zeros_like(observed)
        for column in dataset.masked_columns:
            # A row keeps one visible cell: some imputers drop rows that have none.
            rows = np.flatnonzero(observed[:, column])
            has_other_cell = (observed[rows] & ~mask[rows]).sum(axis=1) > 1
            keys = (rng.random(len(rows)) + step / cycle_length) % 1 / self.probabilities[rows]
            if has_other_cell.any():
                keys[~has_other_cell] = np.inf
            hidden_count = np.clip((keys < 1).sum(), 1, len(rows) - _MIN_VISIBLE)
            mask[rows[np.argpartition(keys, hidden_count)[:hidden_count]], column] = True
        return mask

    def compute_effective_size(self, dataset: Dataset, column: int) -> float:
        """Return Kish's effective number of observed cells, weighted by their masking probabilities."""
        weights = self.probabilities[~np.isnan(dataset.values[:, column])]
        return float(weights.sum() ** 2 / (weights**2).sum())


def build_masking_plan(
    dataset: Dataset, fraction: float, depends_on: Iterable[Hashable] | None, seed: int
) -> MaskingPlan:
    if not 0 < fraction <= MAX_FRACTION:
        raise ValidationError(f"fraction must be above 0 and at most {MAX_FRACTION}, got {fraction!r}")
    if depends_on is None:
        return MaskingPlan(fraction, (), np.full(len(dataset.values), fraction), seed)
    columns = find_columns(dataset.frame, depends_on, "depends_on")
    for column in columns:
        if column in dataset.masked_columns or np.isnan(dataset.values[:, column]).any():
            raise ValidationError(
                f"depends_on names {dataset.get_name(column)!r}, which is masked or incomplete: "
                "the hidden values would be missing not at random"
            )
    scores = pd.DataFrame(dataset.values[:, columns]).rank().sum(axis="columns")
    quantiles = (scores.rank().to_numpy(np.float64) - 0.5) / len(scores)
    names = tuple(map(dataset.get_name, columns))
    return MaskingPlan(fraction, names, np.asarray(fraction * (0.2 + 1.6 * quantiles), float), seed)
