"""Gives functions and library imputers one interface. The user's object is never changed."""

import copy
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from auditor.validation.errors import ImputerError, ValidationError, wrap_user_errors
from auditor.validation.seeding import draw_seed

type Imputer = Callable[[pd.DataFrame, np.random.Generator], Iterable[Any]]

DEFAULT_IMPUTATIONS = 5
# The defaults of statsmodels' MICE.fit: n_burnin=10 and n_skip=3.
_BURN_IN_CYCLES = 10
_CYCLES_PER_IMPUTATION = 4
_MICE_DATA_SETTINGS = (
    "conditional_formula",
    "model_class",
    "init_kwds",
    "fit_kwds",
    "predict_kwds",
    "perturbation_method",
    "regularized",
    "k_pmm",
)
_DEFAULT_FOREST_ITERATIONS = 5


def adapt_imputer(imputer: Any, imputation_count: int | None) -> tuple[Imputer, tuple[str, ...]]:
    """Return `imputer` as a function of a frame and a generator, and notes on how it is run."""
    count = imputation_count or DEFAULT_IMPUTATIONS
    if _is_instance(imputer, "sklearn.impute._iterative", "IterativeImputer"):
        if not pd.isna(imputer.missing_values):
            raise ValidationError(
                f"the IterativeImputer has missing_values={imputer.missing_values!r}: "
                "use NaN for missing values, in data too"
            )
        return _IterativeImputerAdapter(sys.modules["sklearn"].clone(imputer), count), ()
    if _is_instance(imputer, "statsmodels.imputation.mice", "MICEData"):
        settings = {name: getattr(imputer, name) for name in _MICE_DATA_SETTINGS}
        return _MiceDataAdapter(type(imputer), settings, count), ()
    if _is_instance(imputer, "miceforest.imputation_kernel", "ImputationKernel"):
        return _adapt_kernel(imputer, imputation_count)
    if not callable(imputer) or isinstance(imputer, type):
        raise ValidationError(
            "the imputer must be a function impute(frame, rng) or an instance of IterativeImputer, "
            f"MICEData or ImputationKernel, got {type(imputer).__name__}"
        )
    if imputation_count is not None:
        raise ValidationError("imputations applies to library imputers only: a function sets its own number")
    return _CallableAdapter(imputer), ()


def _is_instance(value: Any, module: str, class_name: str) -> bool:
    # An instance can exist only if its library is imported already.
    return isinstance(value, getattr(sys.modules.get(module), class_name, ()))


@dataclass(frozen=True)
class _CallableAdapter:
    function: Imputer

    def __call__(self, frame: pd.DataFrame, rng: np.random.Generator) -> Iterable[Any]:
        # A callable object or a bound method may store its fit. `deepcopy` returns a function unchanged.
        with wrap_user_errors(ImputerError, "copying the imputer (a plain function needs no copy)"):
            function = copy.deepcopy(self.function)
        return function(frame, rng)


@dataclass(frozen=True)
class _IterativeImputerAdapter:
    template: Any
    imputation_count: int

    def __call__(self, frame: pd.DataFrame, rng: np.random.Generator) -> Iterator[Any]:
        for _ in range(self.imputation_count):
            imputer = copy.deepcopy(self.template)
            imputer.set_params(random_state=draw_seed(rng), add_indicator=False, verbose=0)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", message=".*Early stopping criterion not reached")
                imputed = imputer.fit_transform(frame)
            yield np.asarray(imputed)


@dataclass(frozen=True)
class _MiceDataAdapter:
    imputer_type: Any
    settings: dict[str, Any]
    imputation_count: int

    def __call__(self, frame: pd.DataFrame, rng: np.random.Generator) -> Iterator[Any]:
        imputer = self.imputer_type(frame, rng=rng)
        vars(imputer).update(copy.deepcopy(self.settings))
        imputer.update_all(_BURN_IN_CYCLES)
        for _ in range(self.imputation_count):
            imputer.update_all(_CYCLES_PER_IMPUTATION)
            yield imputer.data.copy()


@dataclass(frozen=True)
class _KernelAdapter:
    """`settings` maps each per-variable argument of `ImputationKernel` to its values."""

    kernel_type: Any
    predictors: dict[str, list[str]]
    settings: dict[str, dict[str, Any]]
    model_parameters: dict[str, dict[str, Any]]
    iteration_count: int
    imputation_count: int

    def __call__(self, frame: pd.DataFrame, rng: np.random.Generator) -> Iterator[Any]:
        incomplete = frame.columns[frame.isna().any()]

        def select_incomplete(values: dict[str, Any]) -> dict[str, Any]:
            return {name: copy.copy(values[name]) for name in incomplete if name in values}

        schema = {name: frame.columns.drop(name).tolist() for name in incomplete}
        settings = {name: select_incomplete(values) for name, values in self.settings.items()}
        settings["data_subset"] = {
            name: min(size, int(frame[name].count())) for name, size in settings["data_subset"].items()
        }
        text_columns = frame.select_dtypes(["object", "string"]).columns
        kernel = self.kernel_type(
            frame.astype(dict.fromkeys(text_columns, "category")).reset_index(drop=True),
            num_datasets=self.imputation_count,
            variable_schema=schema | select_incomplete(self.predictors),
            random_state=draw_seed(rng),
            **settings,
        )
        kernel.mice(self.iteration_count, variable_parameters=select_incomplete(self.model_parameters))
        return (kernel.complete_data(dataset) for dataset in kernel.datasets)


def _adapt_kernel(kernel: Any, imputation_count: int | None) -> tuple[Imputer, tuple[str, ...]]:
    # A later iteration's model replaces an earlier one's. Each replication draws its own seeds.
    model_parameters = {
        variable: {name: value for name, value in model.params.items() if name != "seed"}
        for (variable, _, _), model in kernel.models.items()
    }
    completed_iterations = int(kernel.iteration_count()) if kernel.modeled_variables else 0
    adapter = _KernelAdapter(
        type(kernel),
        kernel.variable_schema,
        {
            name: getattr(kernel, name)
            for name in ("mean_match_candidates", "mean_match_strategy", "data_subset")
        },
        model_parameters,
        completed_iterations or _DEFAULT_FOREST_ITERATIONS,
        imputation_count or (kernel.num_datasets if kernel.num_datasets > 1 else DEFAULT_IMPUTATIONS),
    )
    note = (
        f"The kernel stores no fitted models, so it ran {adapter.iteration_count} iterations with "
        "miceforest's default LightGBM parameters."
    )
    return adapter, () if model_parameters else (note,)
