from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from auditor.validation.scores import compute_marginal_scores, compute_scores, count_ranks


def compute_pairwise_score(truth, draws, is_categorical):
    measure = np.not_equal if is_categorical else lambda first, second: abs(first - second)
    pair_distances = [measure(first, second) for first, second in permutations(draws, 2)]
    return np.mean([measure(truth, draw) for draw in draws]) - np.mean(pair_distances) / 2


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.integers(-4, 4), min_size=3, max_size=9), st.booleans())
def test_scores_match_their_pairwise_definition(numbers, is_categorical):
    values = np.array(numbers, dtype=float)
    expected = [
        compute_pairwise_score(value, np.delete(values, index), is_categorical)
        for index, value in enumerate(values)
    ]
    assert compute_marginal_scores(values, is_categorical) == pytest.approx(expected, abs=1e-9)
    assert compute_scores(values[:1], values[1:, None], is_categorical) == pytest.approx(
        expected[:1], abs=1e-9
    )


def test_scores_match_closed_forms():
    rng = np.random.default_rng(0)
    normal, binary = rng.normal(size=(4, 50_000)), (rng.random((4, 50_000)) < 0.3).astype(float)
    assert compute_scores(normal[0], normal[1:], False).mean() == pytest.approx(1 / np.sqrt(np.pi), abs=0.01)
    assert compute_scores(binary[0], binary[1:], True).mean() == pytest.approx(0.3 * 0.7, abs=0.01)


def test_ranks_are_uniform_despite_ties():
    rng = np.random.default_rng(0)
    values = rng.poisson(0.5, size=(5, 50_000)).astype(float)
    assert count_ranks(values[0], values[1:], rng) / 50_000 == pytest.approx([0.2] * 5, abs=0.01)
