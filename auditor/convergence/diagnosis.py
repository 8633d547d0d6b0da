"""The object that `auditor.diagnose` returns: the results, with methods that render them."""

import os
from pathlib import Path
from typing import Any

lazy from matplotlib.figure import Figure

from auditor.convergence.result import RunResult, VariableResult
from auditor.report.outputs import DIAGNOSIS_PAGE, open_output
from auditor.tables.errors import InputError, format_list
lazy from auditor.convergence.report.figures import plot_chain_histograms, plot_traces
lazy from auditor.convergence.report.html_report import render_html, render_notebook_html
lazy from auditor.convergence.report.json_report import build_document
lazy from auditor.convergence.report.terminal import render_text


class Diagnosis(RunResult):
    """Printing it gives the terminal report, and a notebook displays the HTML report."""

    def to_dict(self) -> dict[str, Any]:
        return build_document(self)

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """Return one self-contained page, and write it to `path` if that is given.

        Raises `FileExistsError` if `path` holds anything but an earlier report.
        """
        text = render_html(self)
        if path is not None:
            with open_output(Path(path), DIAGNOSIS_PAGE) as stream:
                stream.write(text)
        return text

    def plot_traces(self, name: str) -> Figure:
        variable = self._get_variable(name)
        if variable.trace is None:
            raise InputError(f"'{name}' has no trace: only its final imputations were given")
        return plot_traces(variable.trace, variable.settled_from)

    def plot_distributions(self, name: str, group: str | None = None) -> Figure:
        """Plot one panel for each chain. `group` is a key of the variable's `comparison.groups`."""
        comparison = self._get_variable(name).comparison
        if comparison is None or comparison.gap is None:
            raise InputError(
                comparison.basis if comparison else f"'{name}' has a trace but no imputed values"
            )
        difference = comparison.gap if group is None else comparison.groups.get(group)
        if difference is None:
            groups = [label for label in comparison.groups if comparison.groups[label]]
            raise InputError(
                f"there is no comparison in '{group}', only in: {format_list(groups) or 'all rows'}"
            )
        return plot_chain_histograms(difference)

    def _get_variable(self, name: str) -> VariableResult:
        if name not in self.variables:
            raise InputError(f"there is no variable '{name}' among {format_list(self.variables)}")
        return self.variables[name]

    def __repr__(self) -> str:
        return render_text(self)

    def _repr_html_(self) -> str:
        return render_notebook_html(self)
