"""Calls the update with its draws intercepted: either scripted, or redirected to a seeded generator."""

from collections.abc import Callable, Sequence
from random import Random, SystemRandom
from typing import Any

import numpy as np
from numpy.random import PCG64, Generator, RandomState

from auditor.interception import Call, DualApiGenerator
from auditor.verifier.errors import UnsupportedUpdate
from auditor.verifier.scripting import call_stack
from auditor.verifier.scripting.call_stack import Site
from auditor.verifier.scripting.draws import DrawSource, script_call
from auditor.verifier.scripting.script import RunStopped


def create_generator(seed: int | Sequence[int]) -> Generator:
    """Return a generator for the verifier's own use.

    `np.random.default_rng` would return an intercepted one.
    """
    return Generator(PCG64(seed))


def get_generator_state(generator: Any) -> Any:
    if isinstance(generator, Generator):
        return generator.bit_generator.state
    if isinstance(generator, RandomState):
        return generator.get_state(legacy=False)
    return None if isinstance(generator, SystemRandom) else generator.getstate()


def set_generator_state(generator: Any, state: Any) -> None:
    if isinstance(generator, Generator):
        generator.bit_generator.state = state
    elif state is not None:
        (generator.set_state if isinstance(generator, RandomState) else generator.setstate)(state)


def is_same_state(first: Any, second: Any) -> bool:
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(is_same_state(first[key], second[key]) for key in first)
    return bool(np.array_equal(first, second) if isinstance(first, np.ndarray) else first == second)


class UpdateCaller:
    """`handle_call` must be the interception handler while the caller is in use."""

    def __init__(self, update: Callable[..., Any], seed: int) -> None:
        self._update = update
        self.call_count = 0
        self.is_running = False
        # The multiple of `timeout` that the current call may take.
        self.timeout_factor = 1.0
        self.generator = create_generator(seed)
        self._rng = DualApiGenerator(self.generator)
        self._stdlib = Random(seed)
        self._source: DrawSource | None = None
        self._remaining_draws = 0
        self._validated_sites: set[Site] = set()
        self._seedings: list[tuple[Site, Any]] | None = None
        self._is_seed_fixed: dict[Site, bool] = {}
        self._fixed_generators: list[Any] = []

    def call_update(self, arguments: tuple[Any, ...], source: DrawSource | None, max_draws: int) -> Any:
        """Return `update(*arguments, rng)`. Raise `RunStopped` after `max_draws` calls of a generator."""
        self.call_count += 1
        self._source, self._remaining_draws, self._fixed_generators = source, max_draws, []
        self._validated_sites.clear()
        self.is_running = True
        try:
            return call_stack.call_update(self._update, *arguments, self._rng)
        finally:
            self.is_running = False

    def get_streams(self) -> list[Any]:
        """Return the generators that supply the draws of unscripted calls."""
        return [self.generator, self._stdlib]

    @property
    def has_fixed_seed(self) -> bool:
        return any(self._is_seed_fixed.values())

    def find_fixed_seeds(self, run_pilot: Callable[[], object]) -> None:
        """Record the sites that seed a generator identically in two calls of `run_pilot`."""
        if first := self._record_seeds(run_pilot):
            for (site, state), (later_site, later) in zip(first, self._record_seeds(run_pilot), strict=False):
                if site == later_site:
                    self._is_seed_fixed[site] = self._is_seed_fixed.get(site) or is_same_state(state, later)

    def _record_seeds(self, run_pilot: Callable[[], object]) -> list[tuple[Site, Any]]:
        seedings: list[tuple[Site, Any]] = []
        self._seedings = seedings
        try:
            run_pilot()
        finally:
            self._seedings = None
        return seedings

    def handle_call(self, call: Call) -> Any:
        if not self.is_running:
            return call.perform()
        if call.method == "seed":
            return self._handle_seed(call)
        self._remaining_draws -= 1
        if self._remaining_draws < 0:
            raise RunStopped
        if self._fixed_generators and any(call.source is fixed for fixed in self._fixed_generators):
            return call.perform()
        if self._source is not None:
            return script_call(call, self._source, self._validated_sites)
        if call.library == "random":
            return getattr(self._stdlib, call.method)(*call.args, **call.kwargs)
        if call.library == "numpy" and call.source is not self.generator:
            generator = self.generator if type(call.source) is type(self.generator) else self._rng.legacy
            return getattr(generator, call.method)(*call.args, **call.kwargs)
        return call.perform()

    def _handle_seed(self, call: Call) -> None:
        if all(argument is None for argument in (*call.args, *call.kwargs.values())):
            return
        site = call_stack.get_user_site()
        if self._seedings is not None:
            call.perform()
            self._seedings.append((site, get_generator_state(call.source)))
        elif self._source is not None and site not in self._is_seed_fixed:
            raise UnsupportedUpdate("it seeds a generator on a branch that only some calls take")
        elif self._source is None or self._is_seed_fixed[site]:
            call.perform()
            self._fixed_generators.append(call.source)
