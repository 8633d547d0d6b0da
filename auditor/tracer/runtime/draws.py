"""Records the calls of random generators, and pins, shifts or controls their values."""

import copy
import random
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from auditor.tracer.runtime.decisions import DecisionRecorder, convert_like
from auditor.tracer.runtime.distributions import (
    FAMILIES,
    MAX_SUPPORT_SIZE,
    NUMPY_SIGNATURES,
    STDLIB_SIGNATURES,
    Family,
    bind_scipy,
    compute_support,
)
from auditor.tracer.runtime.events import Array, Draw, EventLog, Key
from auditor.tracer.runtime.probing import Prober
from auditor.tracer.runtime.rows import RowTracker
from auditor.tracer.runtime.tables import convert_to_floats, is_pandas
from auditor.tracer.runtime.uniforms import ValueTracker

# These return items of the data, so they are pinned by the state of the generator and not by value.
_SELECTING_METHODS = frozenset({"choice", "choices", "permutation", "permuted", "shuffle", "resample"})
SELECTION = "selection"
LIBRARY = "library"


class DrawRecorder:
    def __init__(
        self,
        log: EventLog,
        get_rows: Callable[[], RowTracker],
        prober: Prober,
        values: ValueTracker,
        decisions: DecisionRecorder,
    ) -> None:
        self._log, self._get_rows, self._prober = log, get_rows, prober
        self._values, self._decisions = values, decisions
        self._families = dict(FAMILIES)

    def perform_draw(
        self, site: int, function: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        owner = getattr(function, "__self__", None)
        if owner is None and function.__module__.startswith("numpy"):
            owner = np.random.mtrand._rand
        is_stdlib = isinstance(owner, random.Random)
        if name in ("choice", "choices") and (
            result := self._choose_weighted(site, function, name, args, kwargs)
        ):
            return result[0]
        if name in _SELECTING_METHODS or (name == "sample" and (is_stdlib or is_pandas(owner))):
            return self._select_items(site, function, name, owner, args, kwargs)
        result = function(*args, **kwargs)
        if name == "multinomial" and np.all(np.asarray(result).sum(axis=-1) == 1):
            weights = np.asarray(args[1] if len(args) > 1 else kwargs["pvals"], dtype=float)
            indices = self._decisions.record_categorical(site, weights, np.asarray(result.argmax(axis=-1)))
            return np.eye(weights.shape[-1], dtype=result.dtype)[indices]
        family, *given = self._bind_arguments(owner, name, args, kwargs, is_stdlib=is_stdlib)
        parameters = tuple(np.array(value, dtype=float) for value in given)
        if family == "binomial" and (parameters[0] == 1).all():
            return convert_like(
                result, self._decisions.record_binary(site, parameters[1], np.asarray(result), given[1])
            )
        key = self._log.create_key("draw", site)
        if key.location in self._log.intervention.resampled_locations:
            return self._record_draw(
                key, site, family, parameters, function(*args, **kwargs), is_pinned=False
            )
        return self._record_draw(key, site, family, parameters, result)

    def _bind_arguments(
        self, owner: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], *, is_stdlib: bool
    ) -> tuple[Any, ...]:
        with suppress(TypeError, AttributeError, KeyError):
            if name != "rvs":
                return (STDLIB_SIGNATURES if is_stdlib else NUMPY_SIGNATURES)[name](*args, **kwargs)
            family, bound = bind_scipy(owner, args, kwargs)
            if family:
                self._families[f"scipy {bound[0]}"] = family
                return f"scipy {bound[0]}", *bound[1:]
            return bound
        return name, *(value for value in (*args, *kwargs.values()) if convert_to_floats(value) is not None)

    def _record_draw(
        self,
        key: Key,
        site: int,
        name: str,
        parameters: tuple[Array, ...],
        result: Any,
        *,
        is_pinned: bool = True,
    ) -> Any:
        shape, family = np.shape(result), self._families.get(name)
        draw = Draw(
            family=name, parameters=parameters, shape=shape, rows=self._get_rows().locate_elements(shape)
        )
        draw.is_enumerable = name in ("integers", "poisson", "binomial")
        recorded = self._log.get_recorded(key, Draw) if is_pinned else None
        if recorded and recorded.shape != shape:
            recorded = None
        values = None
        # A covariance matrix can be singular, and then has no Cholesky factor.
        with suppress(np.linalg.LinAlgError):
            values = self._choose_values(key, draw, family, recorded)
        if values is None and recorded:
            values = recorded.value
        if (offset := self._log.intervention.coefficient_offsets.get(key)) is not None:
            values = (np.asarray(result) if values is None else values) + offset
        if values is not None:
            result = convert_like(result, np.asarray(values))
        draw.value = np.array(result)
        self._values.track_draw(site, result, self._log.add_event(draw, key, site))
        return result

    def _choose_values(
        self, key: Key, draw: Draw, family: Family | None, recorded: Draw | None
    ) -> Array | None:
        """Return the values that a probe or the intervention gives the draw, or None to pin it."""
        intervention = self._log.intervention
        is_uniform = draw.family == "uniform" or (
            draw.family == "gamma" and bool((draw.parameters[0] == 1).all())
        )
        control = self._prober.get_control(key.location, is_uniform=is_uniform)
        if control is not None and family:
            return np.asarray(family.compute_values(_expand_control(control, draw.shape), *draw.parameters))
        if control is not None and control.dtype.kind == "i":
            support = compute_support(draw.family, draw.parameters, draw.shape)
            return None if support is None else self._select_support(key, control, *support)
        shift = intervention.score_shifts.get(key.location, 0.0)
        is_following = intervention.follows_parameters and key.location not in intervention.fixed_locations
        if not (recorded and family and recorded.family == draw.family and (shift or is_following)):
            return None
        if not shift and all(map(np.array_equal, recorded.parameters, draw.parameters, strict=True)):
            return None
        scores = family.compute_scores(recorded.value, *recorded.parameters)
        return np.asarray(family.compute_values(scores + shift, *draw.parameters))

    def _select_support(self, key: Key, control: Array, values: Array, probabilities: Array) -> Array:
        self._prober.reading.probabilities[key.location] = probabilities
        indices = np.minimum(_expand_control(control, values.shape[:-1]), values.shape[-1] - 1)
        return np.take_along_axis(values, indices[..., None], axis=-1)[..., 0]

    def _choose_weighted(
        self, site: int, function: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Any] | None:
        """Draw indices in place of items, which uses the generator in the same way."""
        names = ("a", "size", "replace", "p") if name == "choice" else ("population", "weights")
        arguments = dict(zip(names, args, strict=False)) | kwargs
        weights = arguments.get(names[-1])
        if (cumulative := arguments.get("cum_weights")) is not None:
            weights = np.diff(cumulative, prepend=0)
        if weights is None or arguments.get("axis"):
            return None
        options, weights = arguments.pop(names[0]), np.asarray(weights, dtype=float)
        drawn = function(len(weights) if name == "choice" else range(len(weights)), **arguments)
        indices = self._decisions.record_categorical(site, weights, np.asarray(drawn))
        if name == "choices":
            return ([options[index] for index in indices.tolist()],)
        return (
            convert_like(drawn, indices)
            if isinstance(options, int | np.integer)
            else np.asarray(options)[indices],
        )

    def _select_items(
        self, site: int, function: Any, name: str, owner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        key = self._log.create_key("draw", site)
        generator = owner if _is_generator(owner) else kwargs.get("random_state") or np.random.mtrand._rand
        recorded = self._log.get_recorded(key, Draw)
        if recorded:
            _set_state(generator, recorded.generator_state)
        state = _get_state(generator)
        if key.location in self._log.intervention.resampled_locations:
            function(*args, **kwargs)
        result = function(*args, **kwargs)
        shape = (len(result),) if is_pandas(result) or isinstance(result, list) else np.shape(result)
        draw = Draw(
            family=SELECTION, shape=shape, rows=self._get_rows().locate_elements(shape), generator_state=state
        )
        if (
            name == "choice"
            and args
            and isinstance(options := args[0], int | range | list | tuple | np.ndarray)
        ):
            values = convert_to_floats(
                list(range(options) if isinstance(options, int) else options[: MAX_SUPPORT_SIZE + 1])
            )
            if values is not None and values.size <= MAX_SUPPORT_SIZE:
                draw.is_enumerable = True
                control = self._prober.get_control(key.location, is_uniform=True)
                if control is not None and control.dtype.kind == "i":
                    support = np.broadcast_to(values, (*shape, values.size))
                    chosen = self._select_support(
                        key, control, support, np.full(support.shape, 1 / values.size)
                    )
                    result = convert_like(result, chosen)
        draw.value = copy.copy(convert_to_floats(result))
        self._values.track_value(site, result, self._log.add_event(draw, key, site))
        return result

    def load_predrawn(self, site: int, draw: Draw, container: Any, index: Any, result: Any) -> Any:
        """Treat an item of an array that was drawn before the loop as a draw of this iteration."""
        is_item = isinstance(index, int | np.integer) or (
            type(index) is tuple and any(isinstance(part, int | np.integer) for part in index)
        )
        if not is_item or draw.iteration == self._log.iteration or draw.family == "multivariate_normal":
            return result
        if not (draw.family in self._families or draw.is_enumerable) or draw.family == SELECTION:
            return result
        parameters = tuple(np.array(np.broadcast_to(value, draw.shape)[index]) for value in draw.parameters)
        if not np.array_equal(container[index], draw.value[index]):
            return result
        return self._record_draw(
            self._log.create_key("draw", site), site, draw.family, parameters, result, is_pinned=False
        )

    def record_library_draw(self, site: int) -> None:
        """Record that a library imputer drew both its parameters and its noise."""
        self._log.add_event(
            Draw(family=LIBRARY, rows=np.asarray(-1)), self._log.create_key("draw", site), site
        )


def _expand_control(control: Array, shape: tuple[int, ...]) -> Array:
    return control.reshape(shape) if control.size == np.prod(shape) else np.full(shape, control.flat[0])


def _is_generator(value: Any) -> bool:
    return isinstance(value, np.random.Generator | np.random.RandomState | random.Random)


def _get_state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, np.random.RandomState):
        return generator.get_state()
    return generator.getstate() if isinstance(generator, random.Random) else None


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    elif isinstance(generator, random.Random):
        generator.setstate(state)
