"""Generates the code of the Hastings term that a proposal needs."""

import math
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import libcst as cst

from auditor.catalog import signatures
from auditor.fixes.ratios import RatioExpressions
from auditor.fixes.replay import InsertionPoint
from auditor.ir import graph, tables
from auditor.ir.nodes import TRUE, DrawNode, Node
from auditor.ir.operations import Op
from auditor.model.journal import Observation
from auditor.model.profiles import are_profiles_close


class _Jacobian(NamedTuple):
    # The formula as the analysis reports it.
    formula: str
    factor: Callable[[float], float]
    code: str


_JACOBIANS = (
    _Jacobian("log x′ − log x", lambda x: x, "{0}"),
    _Jacobian("log x′(1 − x′) − log x(1 − x)", lambda x: x * (1 - x), "{0} * (1 - {0})"),
)
_SHIFT_FORMULA = "x′ − x"
# The search tries each of three scales for each coordinate: at most 3**5 = 243 combinations.
_MAX_COORDINATES = 5

# scipy's name and arguments for a generator's draws, by family and by the generator's parameters.
_SCIPY_DENSITIES = {
    ("normal", "loc", "scale"): ("norm", "{0}, {1}"),
    ("normal", "mu", "sigma"): ("norm", "{0}, {1}"),
    ("Laplace", "loc", "scale"): ("laplace", "{0}, {1}"),
    ("gamma", "shape", "scale"): ("gamma", "{0}, scale={1}"),
    ("gamma", "alpha", "beta"): ("gamma", "{0}, scale={1}"),
    ("beta", "a", "b"): ("beta", "{0}, {1}"),
    ("beta", "alpha", "beta"): ("beta", "{0}, {1}"),
    ("exponential", "scale"): ("expon", "scale={0}"),
}


class CorrectionWriter:
    def __init__(self, ratio: RatioExpressions, point: InsertionPoint, ratio_expression: Observation) -> None:
        self.ratio, self.update, self.point = ratio, ratio.update, point
        self.rows = graph.get_row_mask(ratio_expression.selected_value)
        reductions = (Op.SUM, Op.STATISTIC, Op.ITEM, Op.MATMUL, Op.CALL, Op.OPAQUE)
        parts = graph.walk_nodes(
            [self.update.test],
            lambda node: (
                not self.update.varies(node) or node in self.update.proposals or node in self.update.currents
            ),
        )
        state = {*self.update.proposals, *self.update.currents}
        # The ratio may cover a whole vector, and then the terms of its entries are summed.
        self.is_joint = any(
            part.op in reductions and part not in state and self.update.varies(part) for part in parts
        )
        self.is_vectorised = self.update.event.size is not None

    def generate_code(self, *, linear: bool) -> str | None:
        """Return the correction as a sum on the log scale or, if `linear`, as a product."""
        if self.is_joint and self.is_vectorised:
            return None
        jacobians = self._find_jacobians()
        if jacobians and linear and not self.is_joint and (pairs := self._format_factors(jacobians)):
            return " * ".join(
                f"{_parenthesize_product(new)} / {_parenthesize_product(old)}" for new, old in pairs
            )
        terms = (
            self._format_log_jacobians(jacobians)
            if jacobians
            else self._format_shift() or self._format_density_ratio()
        )
        for function, is_needed in (("sum", self.is_joint), ("exp", linear)):
            if terms and is_needed:
                name = self._resolve_function(function)
                terms = name and f"{name}({terms})"
        return terms

    def _resolve_function(self, name: str) -> str | None:
        library, site = self.ratio.replay.resolve_library_name, self.point.site
        scalar = not (self.is_joint or self.is_vectorised)
        return library(site, f"numpy.{name}") or (library(site, f"math.{name}") if scalar else None)

    def _find_jacobians(self) -> list[_Jacobian | None]:
        """Return the Jacobian of each coordinate's random walk, or an empty list for another kind of
        correction.
        """
        count, scoring, correction = len(self.update.moves), self.ratio.scoring, self.ratio.review.correction
        matching = [
            jacobian
            for jacobian in _JACOBIANS
            if correction and jacobian.formula == correction.required_formula
        ]
        if matching or not 1 < count <= _MAX_COORDINATES:
            return [*matching] * count
        for choice in product((None, *_JACOBIANS), repeat=count):
            ratios = [
                math.prod(
                    jacobian.factor(new) / jacobian.factor(old)
                    for jacobian, old, new in zip(choice, step.start, step.end, strict=True)
                    if jacobian
                )
                for step in scoring.transitions
            ]
            if min(ratios) > 0 and are_profiles_close([*map(math.log, ratios)], scoring.required_correction):
                return list(choice)
        return []

    def _format_coordinate(self, index: int) -> tuple[str, str] | None:
        """Return the code for the proposed and the current value of the coordinate at `index`."""
        move, rows = self.update.moves[index], self.rows
        if self.is_joint:
            observations = self.ratio.replay.find_observations(move.proposed, self.point.calls)
            rows = graph.get_row_mask(observations[0].selected_value) if observations else rows
        new, old = (self._format_value(value, rows) for value in (move.proposed, move.current))
        return (new, old) if new and old and new != old else None

    def _format_value(self, value: Node, rows: Node) -> str | None:
        if code := self.point.find_lvalue(value, rows):
            return code
        for observation in self.ratio.replay.journal:
            entries = (
                tables.get_columns(observation.value)
                if tables.get_kind(observation.value) == "vector"
                else {}
            )
            position = next((key for key, entry in entries.items() if entry is value), None)
            if position is not None and (vector := self.point.find_lvalue(observation.value, TRUE)):
                return f"{vector}[{position}]"
        return None

    def _format_factors(self, jacobians: list[_Jacobian | None]) -> list[tuple[str, str]] | None:
        factors = []
        for index, jacobian in enumerate(jacobians):
            if jacobian:
                if not (pair := self._format_coordinate(index)):
                    return None
                factors.append((jacobian.code.format(pair[0]), jacobian.code.format(pair[1])))
        return factors

    def _format_log_jacobians(self, jacobians: list[_Jacobian | None]) -> str | None:
        pairs, log = self._format_factors(jacobians), self._resolve_function("log")
        return " + ".join(f"{log}({new}) - {log}({old})" for new, old in pairs) if pairs and log else None

    def _format_shift(self) -> str | None:
        """Return the correction for a state that is a logarithm, where the density is that of its
        exponential.
        """
        correction = self.ratio.review.correction
        pair = (
            self._format_coordinate(0)
            if correction and correction.required_formula == _SHIFT_FORMULA and len(self.update.moves) == 1
            else None
        )
        return " - ".join(pair) if pair else None

    def _format_density_ratio(self) -> str | None:
        """Return the reverse minus the forward log density, if a library draws the proposal or its step."""
        update = self.update
        if len(update.moves) != 1 or len(update.noise) != 1 or not (pair := self._format_coordinate(0)):
            return None
        (new, old), (move,), (draw,) = pair, update.moves, update.noise
        is_step = move.proposed.op is Op.ADD and set(move.proposed.args) == {move.current, draw}
        observations = [
            observation
            for observation in self.ratio.replay.find_observations(draw, self.point.calls)
            if observation.site == draw.event.site
        ]
        if not observations or not (is_step or move.proposed is draw):
            return None
        densities = [
            self._format_density(observations[0], f"{end} - {start}" if is_step else end, start)
            for start, end in ((new, old), (old, new))
        ]
        return " - ".join(filter(None, densities)) if all(densities) else None

    def _format_density(self, draw: Observation, value: str, start: str) -> str | None:
        call, signature = draw.site.syntax, draw.value.narrow(DrawNode).event.signature
        if (
            not isinstance(call, cst.Call)
            or signature is None
            or signature.family.discrete
            or any(arg.star for arg in call.args)
        ):
            return None
        arguments_by_name = dict(
            zip(signature.parameters, (arg.value for arg in call.args if not arg.keyword), strict=False)
        )
        arguments_by_name |= {arg.keyword.value: arg.value for arg in call.args if arg.keyword}
        parameters = [
            self.point.rewrite_expression(
                draw, arguments_by_name[key], self.update.currents[0], start, self.update.varies
            )
            if key in arguments_by_name
            else None
            if default is None
            else f"{default:g}"
            for key, default in signature.parameters.items()
        ]
        # A frozen distribution has its parameters elsewhere.
        if None in parameters or not any(key in arguments_by_name for key in signature.parameters):
            return None
        family, arguments = _SCIPY_DENSITIES.get((signature.family.name, *signature.parameters), ("", ""))
        for name, scipy_signature in signatures.SCIPY_DISTRIBUTIONS.items():
            if scipy_signature is signature and signature.parameters.keys() >= {"loc", "scale"}:
                family, arguments = name, ", ".join(f"{{{index}}}" for index in range(len(parameters)))
        function = family and self.ratio.replay.resolve_library_name(
            self.point.site, f"scipy.stats.{family}.logpdf"
        )
        return f"{function}({value}, {arguments.format(*parameters)})" if function else None


def _parenthesize_product(factor: str) -> str:
    return f"({factor})" if " * " in factor else factor
