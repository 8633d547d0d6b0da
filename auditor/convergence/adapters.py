"""Records the chains of statsmodels, scikit-learn and miceforest. The objects given are never changed."""

import copy
import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from auditor.convergence.recorder import Recorder
from auditor.convergence.run import Run
from auditor.tables.errors import InputError, format_list

_DEFAULT_ITERATION_COUNT = 20


@dataclass(frozen=True)
class RunSettings:
    """How to run an imputer that keeps no history. `chains` and `seed` apply where only one is given."""

    data: Any = None
    chains: int = 5
    iterations: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.chains < 1 or (self.iterations is not None and self.iterations < 1):
            raise InputError("chains and iterations must be at least 1")

    def generate_seeds(self) -> list[int]:
        return [int(seed) for seed in np.random.SeedSequence(self.seed).generate_state(self.chains)]


def run_imputers(imputers: Sequence[Any], settings: RunSettings) -> Run:
    run = record_imputers(imputers, settings).build_run()
    draws_noise = any(getattr(imputer, "sample_posterior", True) for imputer in imputers)
    is_deterministic = not draws_noise and _do_chains_merge(run)
    return replace(run, is_deterministic=is_deterministic, has_own_chains=len(imputers) > 1)


def _do_chains_merge(run: Run) -> bool:
    """Return whether the range between chains is zero or halves. That of a randomised estimator does not."""
    assert run.imputations is not None
    ranges = [np.ptp(column.imputed, axis=0).mean(axis=1) for column in run.imputations.imputed_columns]
    return all(by_iteration[-1] <= by_iteration.max() / 2 for by_iteration in ranges)


def record_imputers(imputers: Sequence[Any], settings: RunSettings) -> Recorder:
    """Record one imputer, or several of one library as one chain each."""
    if _are_instances(imputers, "statsmodels.imputation.mice", "MICEData"):
        return _record_statsmodels(imputers, settings)
    if _are_instances(imputers, "sklearn.impute._iterative", "IterativeImputer"):
        return _record_sklearn(imputers, settings)
    if _are_instances(imputers, "miceforest.imputed_data", "ImputedData"):
        return _record_miceforest(imputers)
    raise InputError(
        f"cannot diagnose {format_list(sorted({type(imputer).__name__ for imputer in imputers}))}. "
        "Give files or data frames, an array, a Recorder, or imputers of one library: "
        "MICEData, IterativeImputer or ImputationKernel"
    )


def _are_instances(objects: Sequence[Any], module_name: str, class_name: str) -> bool:
    # If an instance exists, its library is already imported.
    imputer_class = getattr(sys.modules.get(module_name), class_name, None)
    return imputer_class is not None and all(isinstance(instance, imputer_class) for instance in objects)


def _record_statsmodels(imputers: Sequence[Any], settings: RunSettings) -> Recorder:
    if len(imputers) == 1:
        chains = [
            _copy_mice_data(imputers[0], np.random.default_rng(seed)) for seed in settings.generate_seeds()
        ]
    else:
        # Copied together, so that imputers which share a generator still do.
        generators = copy.deepcopy([getattr(imputer, "rng", None) for imputer in imputers])
        chains = [_copy_mice_data(imputer, rng) for imputer, rng in zip(imputers, generators, strict=True)]
    _require_same_missing_rows([imputer.ix_miss for imputer in imputers])
    recorder = Recorder(_restore_missing_values(chains[0].data, chains[0].ix_miss))
    for chain_number, chain in enumerate(chains, start=1):
        for _ in range(settings.iterations or _DEFAULT_ITERATION_COUNT):
            chain.update_all(1)
            recorder.record(chain.data, chain=chain_number)
    return recorder


def _copy_mice_data(imputer: Any, rng: Any) -> Any:
    """Copy the attributes that an update writes to. A deep copy fails on fitted formulas."""
    duplicate = copy.copy(imputer)
    for name in ("data", "history", "models", "results", "params"):
        setattr(duplicate, name, getattr(imputer, name).copy())
    duplicate.rng = rng
    return duplicate


def _record_sklearn(imputers: Sequence[Any], settings: RunSettings) -> Recorder:
    if settings.data is None:
        raise InputError("an IterativeImputer keeps no data: pass the incomplete data as data=")
    sklearn = sys.modules["sklearn"]
    if len(imputers) == 1:
        chains = [
            sklearn.clone(imputers[0]).set_params(random_state=seed) for seed in settings.generate_seeds()
        ]
    else:
        # Copied together, so that imputers which share a `RandomState` still do.
        states = copy.deepcopy([imputer.random_state for imputer in imputers])
        chains = [
            sklearn.clone(imputer).set_params(random_state=state)
            for imputer, state in zip(imputers, states, strict=True)
        ]
    incomplete = pd.DataFrame(settings.data).astype(float).replace(imputers[0].missing_values, np.nan)
    if (empty := incomplete.isna().all()).any():
        raise InputError(f"column {format_list(incomplete.columns[empty])} has no observed values")
    recorder = Recorder(incomplete)
    for chain_number, chain in enumerate(chains, start=1):
        # With no tolerance a deterministic imputer cannot stop early, and the chains end together.
        chain.set_params(max_iter=settings.iterations or chain.max_iter, tol=0)
        for completed in _fit_and_capture_iterations(chain, settings.data):
            recorder.record(completed, chain=chain_number)
    return recorder


def _fit_and_capture_iterations(imputer: Any, data: Any) -> list[Any]:
    """Fit `imputer` and return its data after each iteration, for which it has no public hook."""
    data_by_iteration = {}
    impute_one_feature = imputer._impute_one_feature

    def impute_and_capture(*args: Any, **kwargs: Any) -> Any:
        filled, estimator = impute_one_feature(*args, **kwargs)
        data_by_iteration[imputer.n_iter_] = np.array(filled)
        return filled, estimator

    imputer._impute_one_feature = impute_and_capture
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*Early stopping criterion not reached")
        imputer.fit(data)
    if not data_by_iteration:
        raise InputError("the IterativeImputer ran no iterations: it needs two columns and max_iter above 0")
    return list(data_by_iteration.values())


def _record_miceforest(kernels: Sequence[Any]) -> Recorder:
    _require_same_missing_rows([kernel.na_where for kernel in kernels])
    recorder = Recorder(_restore_missing_values(kernels[0].working_data, kernels[0].na_where))
    chains = [(kernel, dataset) for kernel in kernels for dataset in kernel.datasets]
    for chain_number, (kernel, dataset) in enumerate(chains):
        # `iteration_count` is 0 for the result of `impute_new_data`, so the stored values are counted.
        last_iteration = min(
            (
                int(values.xs(dataset, axis=1, level="dataset").columns.max())
                for values in kernel.imputation_values.values()
            ),
            default=0,
        )
        if last_iteration == 0:
            raise InputError("the kernel holds only its starting values: call mice() first")
        for iteration in range(1 if kernel.save_all_iterations_data else last_iteration, last_iteration + 1):
            recorder.record(kernel.complete_data(dataset, iteration), chain=chain_number, iteration=iteration)
    return recorder


def _restore_missing_values(completed: pd.DataFrame, missing_rows: dict[str, Any]) -> pd.DataFrame:
    rows = np.arange(len(completed))
    return completed.mask(
        pd.DataFrame({name: np.isin(rows, missing_rows[name]) for name in missing_rows}, completed.index)
    )


def _require_same_missing_rows(missing_rows: Sequence[dict[str, Any]]) -> None:
    for chain_number, other in enumerate(missing_rows[1:], start=2):
        for name in missing_rows[0] | other:
            if not np.array_equal(missing_rows[0].get(name, [-1]), other.get(name, [-1])):
                raise InputError(
                    f"the cells do not match: imputers 1 and {chain_number} differ in "
                    f"where '{name}' is missing"
                )
