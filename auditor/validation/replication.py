"""One replication: mask, impute, and reduce the result to sums."""

from dataclasses import dataclass

import numpy as np

from auditor.validation.adapters import Imputer
from auditor.validation.analysis import Analysis, TermStatistics
from auditor.validation.cell_statistics import CellStatistics, ColumnEvaluator
from auditor.validation.dataset import Dataset
from auditor.validation.imputation import run_imputer
from auditor.validation.masking import MaskingPlan
from auditor.validation.seeding import Stream, create_generator, seed_global_generators


@dataclass(frozen=True, eq=False)
class Replication:
    """`has_fixed_seed` is set in the first replication only."""

    imputation_count: int
    columns: list[CellStatistics]
    terms: TermStatistics | None
    has_fixed_seed: bool


@dataclass(frozen=True, eq=False)
class Study:
    """Everything that a worker needs to run any replication."""

    imputer: Imputer
    dataset: Dataset
    masking: MaskingPlan
    evaluators: list[ColumnEvaluator]
    analysis: Analysis | None
    seed: int

    def run_replication(self, index: int) -> Replication:
        mask = self.masking.draw_mask(self.dataset, index)
        imputations = run_imputer(self.imputer, self.dataset, mask, self.seed, Stream.IMPUTER, index)
        rng = create_generator(self.seed, Stream.TIE_BREAKING, index)
        columns = [
            evaluator.summarize_cells(self.dataset.values, imputations.values, mask, rng)
            for evaluator in self.evaluators
        ]
        terms = None
        if self.analysis:
            with seed_global_generators(self.seed, Stream.ANALYSIS, index):
                terms = self.analysis.compare_estimates(self.dataset, imputations, mask, index)
        # An imputer with fixed seeds repeats its noise in every replication, which the checks allow for.
        has_fixed_seed = index == 0 and np.array_equal(
            imputations.values,
            run_imputer(self.imputer, self.dataset, mask, self.seed, Stream.SEED_PROBE).values,
        )
        return Replication(len(imputations.frames), columns, terms, has_fixed_seed)
