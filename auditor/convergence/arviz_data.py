"""Reads the posterior draws of ArviZ data, which are xarray objects or NetCDF files."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
lazy import xarray

from auditor.convergence.run import Trace
from auditor.convergence.traces import build_array_traces
from auditor.tables.binary import translate_reader_errors
from auditor.tables.errors import InputError, format_list
from auditor.tables.reader import require_readable_file

NETCDF_SUFFIXES = (".nc", ".nc4", ".netcdf")


def is_arviz_data(source: object) -> bool:
    # If such an object exists, xarray is already imported.
    if "xarray" not in sys.modules:
        return False
    is_inference_data = isinstance(getattr(source, "posterior", None), xarray.Dataset)
    return is_inference_data or isinstance(source, xarray.DataTree | xarray.Dataset | xarray.DataArray)


def read_netcdf_traces(path: Path) -> list[Trace]:
    require_readable_file(path)
    with translate_reader_errors(path):
        tree = xarray.open_datatree(path, engine="netcdf4")
    with tree:
        return extract_traces(tree)


def extract_traces(source: Any) -> list[Trace]:
    """Return one trace for each element of each posterior variable.

    Elements are named by index, as in `x[3]`, because coordinate labels may identify records.
    """
    if isinstance(source, xarray.DataArray):
        variables = {source.name or "x0": source}
    else:
        variables = getattr(source, "posterior", source).data_vars
    arrays = {}
    for name, variable in variables.items():
        if not {"chain", "draw"} <= set(variable.dims):
            raise InputError(
                f"'{name}' needs the dimensions chain and draw, "
                f"and has {format_list(variable.dims) or 'none'}"
            )
        values = variable.transpose(..., "chain", "draw").to_numpy()
        for index in np.ndindex(values.shape[:-2]):
            arrays[f"{name}[{', '.join(map(str, index))}]" if index else name] = values[index]
    if not arrays:
        raise InputError("the ArviZ data have no posterior variables")
    return build_array_traces(arrays)
