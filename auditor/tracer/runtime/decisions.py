"""Records random choices with their probabilities, and pins or forces their outcomes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from auditor.tracer.runtime.events import Array, Decision, Draw, EventLog
from auditor.tracer.runtime.probing import Prober
from auditor.tracer.runtime.rows import RowTracker
from auditor.tracer.runtime.tables import convert_to_floats, is_pandas
from auditor.tracer.runtime.uniforms import ClippedValue, RandomValue, ValueTracker, orient_linear_value


def convert_like(template: Any, values: Array) -> Any:
    """Return `values` in the type and shape of `template`."""
    if is_pandas(template):
        result = template.copy()
        result[:] = np.broadcast_to(values, template.shape)
        return result
    if isinstance(template, np.ndarray):
        return np.broadcast_to(values, template.shape).astype(template.dtype)
    return type(template)(values.item())


class DecisionRecorder:
    def __init__(
        self, log: EventLog, get_rows: Callable[[], RowTracker], prober: Prober, values: ValueTracker
    ):
        self._log, self._get_rows, self._prober, self._values = log, get_rows, prober, values

    def _settle_outcomes(self, site: int, decision: Decision) -> Array:
        key = self._log.create_key("decision", site)
        outcomes = self._prober.get_outcomes(key.location, decision)
        recorded = self._log.get_recorded(key, Decision)
        if (
            outcomes is None
            and recorded
            and recorded.log_probabilities.shape == decision.log_probabilities.shape
        ):
            outcomes = recorded.outcomes
        if outcomes is not None and (outcomes.size == 1 or outcomes.size == decision.outcomes.size):
            shape = decision.outcomes.shape
            outcomes = outcomes.reshape(shape) if outcomes.size > 1 else np.full(shape, outcomes.item())
            decision.outcomes = outcomes.astype(decision.outcomes.dtype)
        return self._log.add_event(decision, key, site).outcomes

    def record_binary(
        self,
        site: int,
        probabilities: Array,
        outcomes: Array,
        source: Any = None,
        uniform: Draw | None = None,
    ) -> Array:
        """Record Bernoulli draws, and return the outcomes to use."""
        meaning = self._values.get_entry(source)
        threshold = meaning.unclipped if isinstance(meaning, ClippedValue) else probabilities
        threshold = np.broadcast_to(threshold, outcomes.shape).copy()
        decision = Decision(
            log_probabilities=np.log(threshold),
            outcomes=outcomes.astype(bool),
            rows=self._get_rows().locate_elements(outcomes.shape),
            threshold=threshold,
            uniform=uniform,
        )
        return self._settle_outcomes(site, decision)

    def record_categorical(
        self, site: int, weights: Array, indices: Array, uniform: Draw | None = None
    ) -> Array:
        """Record draws of an index into the last axis of `weights`, and return the indices to use."""
        probabilities = weights / weights.sum(axis=-1, keepdims=True)
        if weights.shape[-1] == 2:
            return (
                ~self.record_binary(site, probabilities[..., 0], np.asarray(indices == 0), uniform=uniform)
            ).astype(int)
        decision = Decision(
            log_probabilities=np.broadcast_to(np.log(probabilities), (*indices.shape, weights.shape[-1])),
            outcomes=indices,
            rows=self._get_rows().locate_elements(indices.shape),
            is_categorical=True,
            uniform=uniform,
        )
        return self._settle_outcomes(site, decision)

    def record_comparison(self, site: int, operation: str, left: Any, right: Any, result: Any) -> Any:
        """Return the result to use for a comparison, which is a decision if one side is a uniform draw."""
        is_left = isinstance(self._values.get_entry(left), RandomValue)
        random, other = self._values.get_entry(left if is_left else right), right if is_left else left
        bound, observed = convert_to_floats(other), np.asarray(result)
        if not isinstance(random, RandomValue) or random.form == "gumbel" or bound is None:
            return result
        random, meaning = orient_linear_value(random), self._values.get_entry(other)
        # The outcome is 1 where the uniform variable is below its threshold.
        is_below_true = ((operation in ("lt", "le")) == is_left) == bool((random.slope > 0).all())
        clipped = (bound - random.offset) / random.slope
        threshold = (
            (meaning.unclipped - random.offset) / random.slope
            if isinstance(meaning, ClippedValue)
            else clipped
        )
        outcomes = np.asarray(observed == is_below_true)
        uniform_shape = np.shape(left if is_left else right)
        if (
            observed.ndim
            and observed.shape[-1] > 1
            and uniform_shape[-1:] in ((), (1,))
            and random.form == "linear"
        ):
            cumulative = np.broadcast_to(clipped, observed.shape)
            if (np.diff(cumulative) >= 0).all():
                indices = self._record_cumulative(
                    site, cumulative, np.asarray((~outcomes).sum(axis=-1)), random.draw
                )
                return convert_like(
                    result, (np.arange(observed.shape[-1]) >= indices[..., None]) == is_below_true
                )
        is_undefined = np.broadcast_to(np.isnan(threshold), observed.shape)
        # Python's `min` turns NaN into its other argument.
        threshold = np.broadcast_to(np.where(np.isnan(threshold), clipped, threshold), observed.shape)
        decision = Decision(
            log_probabilities=threshold if random.form == "log" else np.log(np.maximum(threshold, 0)),
            outcomes=outcomes,
            rows=self._get_rows().locate_elements(observed.shape),
            threshold=threshold,
            is_log_scale=random.form == "log",
            is_undefined=is_undefined,
            uniform=random.draw,
            has_shared_threshold=np.size(clipped) == 1 and observed.size > 1,
        )
        return convert_like(result, np.asarray(self._settle_outcomes(site, decision) == is_below_true))

    def _record_cumulative(self, site: int, cumulative: Array, indices: Array, uniform: Draw) -> Array:
        weights = np.diff(cumulative, prepend=0, append=1)
        is_complete = bool((np.abs(weights[..., -1]) < 1e-9).all())
        return self.record_categorical(site, weights[..., :-1] if is_complete else weights, indices, uniform)

    def record_selection(self, site: int, operation: str, operands: tuple[Any, ...], result: Any) -> Any:
        """Return the result to use for `searchsorted` on a uniform draw, or `argmax` of Gumbel draws."""
        random = self._values.get_entry(operands[0 if operation == "argmax" else 1])
        if not isinstance(random, RandomValue):
            return result
        indices = np.asarray(result)
        if operation == "argmax" and random.form == "gumbel" and random.offset.ndim == indices.ndim + 1:
            logits = np.moveaxis(random.offset / random.slope, operands[1] if len(operands) > 1 else -1, -1)
            weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
            return convert_like(result, self.record_categorical(site, weights, indices, random.draw))
        cumulative = convert_to_floats(operands[0])
        if (
            operation != "argmax"
            and random.form == "linear"
            and cumulative is not None
            and not random.slope.ndim
        ):
            return convert_like(
                result,
                self._record_cumulative(
                    site, (cumulative - random.offset) / random.slope, indices, random.draw
                ),
            )
        return result
