"""Finds out whether the rows of a frame affect each other, and which draws belong to which row."""

from bisect import bisect
from collections import Counter
from collections.abc import Sequence
from enum import Enum
from itertools import accumulate, islice, product
from math import isclose
from random import Random
from typing import Any

from auditor.verifier.caller import get_generator_state, set_generator_state
from auditor.verifier.errors import UnsupportedUpdate
from auditor.verifier.frames.layout import Layout, LayoutMismatch, RowRouter, SiteLayout
from auditor.verifier.frames.sampler import FrameRow, FrameSampler
from auditor.verifier.runner import MAX_DRAWS, Outcome
from auditor.verifier.scripting.call_stack import Site
from auditor.verifier.scripting.quantiles import ContinuousDistribution

# Each trial compares every probe row across five frames.
_TRIAL_COUNT = 4
# A constant source may never leave a retry loop. This allows a few times the draws of an ordinary call.
_DRAW_LIMIT_FACTOR = 3
_MAX_LAYOUT_CANDIDATES = 16


class Dependence(Enum):
    NONE = "the rows do not affect each other"
    FIELDS = "a row's result depends on which other records are in the frame"
    VALUES = "a row's result depends on the current values of other rows"
    DRAWS = "several rows share a random draw"
    UNKNOWN = "the independence of the rows could not be shown"


class _RecordingSource:
    """Supplies pseudo-random draws, and counts the calls and elements at each site."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self.reset_draws()

    def reset_draws(self) -> None:
        self._random = Random(self._seed)
        self.call_counts: Counter[Site] = Counter()
        self.element_counts: Counter[Site] = Counter()

    def begin_call(self, site: Site) -> None:
        self._site = site
        self.call_counts[site] += 1

    def draw_index(self, probabilities: tuple[float, ...]) -> int:
        return bisect(list(accumulate(probabilities[:-1])), self._draw_fraction())

    def draw_number(self, distribution: ContinuousDistribution) -> Any:
        fraction = self._draw_fraction()
        return distribution.compute_quantile(fraction, 1 - fraction)

    def _draw_fraction(self) -> float:
        self.element_counts[self._site] += 1
        return self._random.uniform(0.02, 0.98)


class _CommonSource(_RecordingSource):
    """Gives every element of a call the same quantile, so that a row's draws do not depend on its position.

    With `varies_by_call`, successive calls at a site differ, which suits vectorised code only. `fractions` is
    shared by the calls that are compared.
    """

    def __init__(
        self, fractions: dict[tuple[Site, int], float], random: Random, *, varies_by_call: bool
    ) -> None:
        super().__init__(0)
        self._fractions, self._random, self._varies_by_call = fractions, random, varies_by_call

    def _draw_fraction(self) -> float:
        self.element_counts[self._site] += 1
        key = (self._site, self.call_counts[self._site] * self._varies_by_call)
        if key not in self._fractions:
            self._fractions[key] = self._random.uniform(0.02, 0.98)
        return self._fractions[key]


def _is_close(first: Any, second: Any) -> bool:
    """Compare outcomes, allowing for vectorised arithmetic that rounds differently for different lengths."""
    if isinstance(first, tuple | list) and isinstance(second, tuple | list):
        return len(first) == len(second) and all(map(_is_close, first, second, strict=False))
    if isinstance(first, float) and isinstance(second, float):
        return first is second or isclose(first, second, rel_tol=1e-9, abs_tol=1e-300)
    return bool(first == second)


def find_dependence(
    sampler: FrameSampler, probes: Sequence[FrameRow], companions: Sequence[FrameRow]
) -> Dependence:
    """Compare the results for `probes` in different frames.

    `companions` are their records at other values.
    """
    try:
        pilot = _RecordingSource(0)
        sampler.run_rows([*probes, *companions], pilot, MAX_DRAWS)
        max_draws = _DRAW_LIMIT_FACTOR * pilot.call_counts.total() + 10
        dependence = _compare_frames(sampler, probes, companions, max_draws, varies_by_call=True)
        if dependence is not Dependence.NONE:
            constant = _compare_frames(sampler, probes, companions, max_draws, varies_by_call=False)
            dependence = dependence if constant is Dependence.UNKNOWN else constant
    except UnsupportedUpdate:
        dependence = Dependence.UNKNOWN
    return (
        _compare_seeded_frames(sampler, probes, companions)
        if dependence is Dependence.UNKNOWN
        else dependence
    )


def _compare_frames(
    sampler: FrameSampler,
    probes: Sequence[FrameRow],
    companions: Sequence[FrameRow],
    max_draws: int,
    *,
    varies_by_call: bool,
) -> Dependence:
    count, random = len(probes), Random(0)
    found: set[Dependence] = set()
    completed = 0
    for trial in range(4 * _TRIAL_COUNT):
        fractions: dict[tuple[Site, int], float] = {}

        def run_frame(
            rows: Sequence[FrameRow], fractions: Any = fractions
        ) -> tuple[list[Outcome], Counter[Site]]:
            source = _CommonSource(fractions, random, varies_by_call=varies_by_call)
            return sampler.run_rows(rows, source, max_draws), source.element_counts

        doubled, doubled_counts = run_frame([*probes, *probes])
        if (
            doubled[0].problem == "never-ends"
            or (mixed := run_frame([*probes, *companions])[0])[0].problem == "never-ends"
        ):
            continue
        if not _is_close(doubled, run_frame([*probes, *probes])[0]):
            return Dependence.UNKNOWN
        reversed_outcomes, counts = run_frame(probes[::-1])
        single = run_frame([probes[trial % count]])[0]
        if not _is_close(doubled[:count], mixed[:count]):
            found.add(Dependence.VALUES)
        if not _is_close([*doubled[:count], doubled[trial % count]], [*reversed_outcomes[::-1], *single]):
            found.add(Dependence.FIELDS)
        # A site that draws no more for twice the rows serves several rows with each draw.
        for site in [site for site in counts if counts[site] == doubled_counts[site]]:
            changed = {
                key: (value + 0.46) % 0.96 + 0.02 if key[0] == site else value
                for key, value in fractions.items()
            }
            if not _is_close(reversed_outcomes, run_frame(probes[::-1], changed)[0]):
                found.add(Dependence.DRAWS)
        completed += 1
        if completed == _TRIAL_COUNT:
            break
    if not completed:
        return Dependence.UNKNOWN
    return next(
        (item for item in (Dependence.VALUES, Dependence.FIELDS, Dependence.DRAWS) if item in found),
        Dependence.NONE,
    )


def _compare_seeded_frames(
    sampler: FrameSampler, probes: Sequence[FrameRow], companions: Sequence[FrameRow]
) -> Dependence:
    """For draws that cannot be scripted: repeat a seeded call with other values in the last rows."""
    streams = sampler.caller.get_streams()
    for _ in range(_TRIAL_COUNT):
        states, outcomes = list(map(get_generator_state, streams)), []
        for last_rows in (probes, companions):
            for stream, state in zip(streams, states, strict=True):
                set_generator_state(stream, state)
            outcomes.append(sampler.run_rows([*probes, *last_rows], None, MAX_DRAWS)[: len(probes)])
        if not _is_close(*outcomes):
            return Dependence.UNKNOWN
    return Dependence.NONE


def find_layout(sampler: FrameSampler, probes: Sequence[FrameRow]) -> Layout | None:
    """Return a layout under which one call on `probes` gives the same results as one call for each."""
    sources = [_RecordingSource(seed) for seed in range(len(probes))]
    try:
        expected = [
            sampler.run_rows([row], source, MAX_DRAWS)[0] for row, source in zip(probes, sources, strict=True)
        ]
        whole = _RecordingSource(0)
        sampler.run_rows(probes, whole, MAX_DRAWS)
    except UnsupportedUpdate:
        return None
    counts, calls = sources[0].element_counts.copy(), sources[0].call_counts.copy()
    if any((source.element_counts, source.call_counts) != (counts, calls) for source in sources):
        return None
    candidates = []
    for site, count in counts.items():
        call_size = count // calls[site]
        is_vectorised = whole.call_counts[site] == calls[site]
        block_sizes = dict.fromkeys((call_size, 1) if is_vectorised else (count, call_size))
        candidates.append([SiteLayout(count, call_size, block_size) for block_size in block_sizes])
    for choice in islice(product(*candidates), _MAX_LAYOUT_CANDIDATES):
        router = RowRouter(layout := dict(zip(counts, choice, strict=True)), sources)
        router.reset_draws()
        try:
            if _is_close(sampler.run_rows(probes, router, MAX_DRAWS), expected) and router.is_complete():
                return layout
        except LayoutMismatch:
            return None
    return None
