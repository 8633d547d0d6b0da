"""Differentiates a kernel with respect to its noise, and solves for the noise that gives a state."""

from collections.abc import Sequence

import numpy as np

from auditor.verifier.product_target import State
from auditor.verifier.result import Array
from auditor.verifier.steps.branches import Kernel
from auditor.verifier.steps.execution import DrawId, Run, Values

# Central differences with this step have truncation and rounding errors of about 1e-9.
_STEP = 1e-4
# Beyond this score, a tail probability underflows.
_MAX_SCORE = 37.0
_MAX_ITERATIONS, _MAX_HALVINGS = 30, 8
# A longer Newton step usually overshoots a nonlinear transformation, such as exp.
_MAX_SCORE_CHANGE = 4.0


class NoiseMap:
    """Some components of the new state, as a function of the scores of `draws`, with other values fixed."""

    def __init__(
        self, kernel: Kernel, start: State, values: Values, draws: Sequence[DrawId], components: Sequence[int]
    ) -> None:
        self.kernel, self.start, self.draws, self.components = kernel, start, draws, components
        self._values = dict(values)
        self.initial_scores = np.array([values[draw] for draw in draws])
        # A gated step that returns its start has rejected the proposal, which says nothing about the map.
        self.may_stay = False

    def run_scores(self, scores: Array, start: State | None = None) -> Run:
        values = self._values | dict(zip(self.draws, scores.tolist(), strict=True))
        return self.kernel.run_from(start or self.start, values)

    def evaluate_scores(self, scores: Array, start: State | None = None) -> Array:
        """Return the components for `scores`, or NaN if the run fails or is rejected."""
        state = self.run_scores(scores, start).state
        if state is None or not (
            self.may_stay or self.kernel.executor.space.find_changed(start or self.start, state)
        ):
            return np.full(len(self.components), np.nan)
        return self.select_components(state)

    def select_components(self, state: State) -> Array:
        return np.array([state[index] for index in self.components], dtype=float)

    def _evaluate_offsets(self, scores: Array, steps: Sequence[float]) -> Array:
        """Return values indexed by step, component and draw, with that draw's score offset by that step."""
        points = [scores + step * unit for step in steps for unit in np.eye(len(scores))]
        values = np.array(self.kernel.executor.runner.map_tasks(self.evaluate_scores, points))
        return values.reshape(len(steps), len(scores), len(self.components)).transpose(0, 2, 1)

    def compute_jacobian(self, scores: Array, value: Array) -> tuple[Array, Array]:
        """Return the derivative of the components, which have `value` at `scores`, and its absolute error."""
        after, before = self._evaluate_offsets(scores, (_STEP, -_STEP))
        jacobian = (after - before) / (2 * _STEP)
        rounding = 4 * np.spacing(np.abs(value))[:, None] / _STEP * (jacobian != 0)
        curvature = np.abs(after + before - 2 * value[:, None]) / _STEP
        if np.all(curvature <= 2 * rounding + 1e-10 * np.abs(jacobian)):
            return jacobian, rounding + curvature
        # A second step size exposes kinks and coarse rounding, as well as truncation.
        after, before = self._evaluate_offsets(scores, (2.7 * _STEP, -2.7 * _STEP))
        return jacobian, rounding + np.abs((after - before) / (5.4 * _STEP) - jacobian)

    def compute_start_jacobian(self, scores: Array) -> Array:
        """Return the derivative of the components with respect to their values in the start."""
        columns = []
        for index in self.components:
            step = 1e-5 * self.kernel.executor.space.conditionals[index].compute_local_scale(
                self.start[index]
            )
            after, before = (
                self.evaluate_scores(
                    scores, (*self.start[:index], self.start[index] + offset, *self.start[index + 1 :])
                )
                for offset in (step, -step)
            )
            columns.append((after - before) / (2 * step))
        return np.array(columns).T

    def find_root(self, goal: State) -> Array | None:
        """Return scores that give the components of `goal`, by a damped Newton method, or `None`."""
        expected, scores = self.select_components(goal), self.initial_scores
        scales = np.array([self.kernel.executor.space.scales[index] for index in self.components])
        origin = self.select_components(self.start)
        scales = np.minimum(scales, np.abs(expected)) + 1e-300 if self.may_stay else np.abs(expected - origin)
        rounding = 4 * np.spacing(np.abs(expected) + np.abs(origin))
        value = self.evaluate_scores(scores)
        inverse: Array | None = None
        for _ in range(_MAX_ITERATIONS):
            if np.all(np.abs(value - expected) <= rounding + 1e-12 * np.minimum(scales, np.abs(expected))):
                return scores
            if not len(scores) or not np.isfinite(value).all():
                return None
            is_fresh = inverse is None
            if inverse is None and (inverse := self._invert_jacobian(scores, value)) is None:
                break
            step = inverse @ (expected - value)
            length = float(np.abs(step).max())
            if length < 1e-13:
                break
            for halving in range(_MAX_HALVINGS if is_fresh else 1):
                trial = np.clip(
                    scores + step * min(1, _MAX_SCORE_CHANGE / length) / 2**halving, -_MAX_SCORE, _MAX_SCORE
                )
                trial_value = self.evaluate_scores(trial)
                if (remaining := np.abs(inverse @ (expected - trial_value)).max()) < length:
                    scores, value = trial, trial_value
                    inverse = inverse if remaining < 0.01 * length else None
                    break
            else:
                if is_fresh:
                    break
                inverse = None
        return scores if np.all(np.abs(value - expected) <= 16 * rounding + 1e-9 * scales) else None

    def _invert_jacobian(self, scores: Array, value: Array) -> Array | None:
        for step in (1e-6, -1e-6):
            jacobian = (self._evaluate_offsets(scores, (step,))[0] - value[:, None]) / step
            if np.isfinite(jacobian).all() and jacobian.any():
                row_scales = np.abs(jacobian).max(axis=1) + 1e-300
                inverse: Array = np.linalg.pinv(jacobian / row_scales[:, None], rtol=1e-7) / row_scales
                return inverse
        return None
