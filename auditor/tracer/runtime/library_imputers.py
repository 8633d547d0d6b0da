"""Reads the models of library imputers, and shortens their runs."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from auditor.tracer.runtime.events import Array
from auditor.tracer.runtime.tables import Codebook, read_table

METHODS = frozenset(
    {"fit", "transform", "fit_transform", "update", "update_all", "next_sample", "mice", "complete_data"}
)
_CLASSES = ("IterativeImputer", "KNNImputer", "SimpleImputer", "MICEData", "MICE", "ImputedData")


@dataclass
class LibraryOutput:
    name: str
    completed: Any
    is_random: bool
    # For each imputed variable: its predictors and its response, on the rows that it is fitted on.
    models: list[tuple[Array, Array, Array]] = field(default_factory=list)


def find_imputer(owner: Any) -> tuple[str, Any] | None:
    """Return the class name and the instance of the library imputer that `owner` is, or holds as a step."""
    steps = [step for _, step in owner.steps] if type(owner).__name__ == "Pipeline" else [owner]
    return next(
        ((base.__name__, step) for step in steps for base in type(step).__mro__ if base.__name__ in _CLASSES),
        None,
    )


def shorten_run(
    name: str, imputer: Any, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return arguments for a single iteration, which shows all that the experiments examine."""
    match name, method:
        case "IterativeImputer", _:
            imputer.max_iter = min(imputer.max_iter, 1)
        case "MICEData", "update_all":
            return (1,), {}
        case "MICE", "fit":
            return (1, 2), {}
        case "ImputedData", "mice":
            return (1, *args[1:]), {key: value for key, value in kwargs.items() if key != "iterations"}
    return args, kwargs


def read_output(
    name: str, imputer: Any, method: str, arguments: tuple[Any, ...], result: Any, codebook: Codebook
) -> LibraryOutput | None:
    match name, method:
        case "IterativeImputer" | "KNNImputer" | "SimpleImputer", "transform" | "fit_transform":
            table = read_table(arguments[0], len(arguments[0]), codebook) if arguments else None
            models = list(_split_columns(table.matrix)) if table and name != "SimpleImputer" else []
            return LibraryOutput(name, result, getattr(imputer, "sample_posterior", False), models)
        case "MICE", "fit":
            return read_output("MICEData", imputer.data, "update", (), None, codebook)
        case "MICEData", "update" | "update_all" | "next_sample":
            fitted = [(imputer.get_fitting_data(column), imputer.ix_obs[column]) for column in imputer.models]
            return LibraryOutput(
                name, imputer.data, True, [(data[1], data[0], rows) for data, rows in fitted]
            )
        case "ImputedData", "complete_data":
            frame = imputer.working_data if result is None else result
            return LibraryOutput(
                "miceforest", frame, True, list(_read_forest_models(imputer, frame, codebook))
            )
    return None


def _split_columns(matrix: Array) -> Iterator[tuple[Array, Array, Array]]:
    for index in np.flatnonzero(np.isnan(matrix).any(axis=0)) if matrix.shape[1] > 1 else ():
        rows = np.flatnonzero(~np.isnan(matrix[:, index]))
        yield np.delete(matrix[rows], index, axis=1), matrix[rows, index], rows


def _read_forest_models(kernel: Any, frame: Any, codebook: Codebook) -> Iterator[tuple[Array, Array, Array]]:
    for column in kernel.imputed_variables:
        table = read_table(frame[[column, *kernel.variable_schema[column]]], len(frame), codebook)
        rows = np.setdiff1d(np.arange(len(frame)), kernel.na_where[column])
        if table:
            yield table.matrix[rows, 1:], table.matrix[rows, 0], rows
