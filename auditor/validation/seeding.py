"""Random streams that depend on the seed and the replication, never on the process or the schedule."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    MASK = 0
    IMPUTER = 1
    GLOBAL_STATE = 2
    TIE_BREAKING = 3
    REFERENCE = 4
    SEED_PROBE = 5
    ANALYSIS = 6
    PERMUTATION = 7


def create_generator(seed: int, stream: Stream, index: int = 0) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, index)))


def draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31 - 1))


@contextmanager
def seed_global_generators(seed: int, stream: Stream, index: int = 0) -> Iterator[None]:
    """Seed `random` and `numpy.random` for user code that ignores `rng`, and restore them afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    sequence = np.random.SeedSequence(seed, spawn_key=(Stream.GLOBAL_STATE, stream, index))
    global_seed = int(sequence.generate_state(1)[0])
    random.seed(global_seed)
    np.random.seed(global_seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
