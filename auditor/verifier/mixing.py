"""Measures how much the end of a chain still depends on its start, and chooses the length of chains."""

import math

import numpy as np

from auditor.verifier.chains import Chains, Target, compute_ranks
from auditor.verifier.product_target import ProductTarget
from auditor.verifier.result import Array
from auditor.verifier.runner import UpdateRunner

# After k steps, an error in the stationary distribution shows at about (1 - correlation) of its size.
# At this correlation, 40% of it shows.
MAX_CORRELATION = 0.6
# Below this correlation one step suffices, and more chains are better than longer ones.
_DIRECT_DRAW_CORRELATION = 0.3
_MIN_STEPS = 5
# Independent ends have a sample correlation of about 2 * sqrt(features / chains), which this keeps near 0.2.
_CHAINS_PER_FEATURE = 100
# A bin with fewer chains would correlate by chance.
_MIN_BIN_COUNT = 20
# Directions with a smaller relative singular value are collinear features.
_RANK_TOLERANCE = 1e-6


def choose_step_count(runner: UpdateRunner, target: Target, reserved_chains: int) -> tuple[int, float]:
    """Return a number of steps, and the correlation between the start and end of pilot chains that long.

    The correlation exceeds `MAX_CORRELATION` if the budget cannot run `reserved_chains` that are long enough.
    """
    component_count = len(target.support.components) if isinstance(target, ProductTarget) else 1
    bin_count = max(3, 12 // component_count)
    chain_count = _CHAINS_PER_FEATURE * (component_count * bin_count + 1)
    chains = Chains(runner, target, chain_count)
    correlation = _compute_correlation(chains.advance_to(1), bin_count)
    if correlation <= _DIRECT_DRAW_CORRELATION:
        return 1, correlation
    step_count = _MIN_STEPS
    while (correlation := _compute_correlation(chains.advance_to(step_count), bin_count)) > MAX_CORRELATION:
        # Geometric extrapolation, with a margin for sampling error and for slower decay.
        required = 1.2 * step_count * math.log(MAX_CORRELATION) / math.log(min(correlation, 1 - 1e-9))
        if required * (reserved_chains + chain_count) > runner.max_calls - runner.run_count:
            break
        step_count = math.ceil(required)
    return step_count, correlation


def _compute_correlation(chains: Chains, bin_count: int) -> float:
    """Return the largest canonical correlation between functions of the start and of the end.

    It estimates the second singular value of the kernel, and is near 1 for small steps, for modes that chains
    do not leave, and for deterministic cycles.
    """
    *positions, covariate, likelihood = np.moveaxis(chains.compute_features(), 2, 0)
    columns = [compute_ranks(covariate + likelihood)]
    for position in positions:
        ranks = compute_ranks(position)
        bins = (ranks * bin_count).astype(int)
        # Rare levels share a bin with their neighbours in rank, so each level also has a feature.
        groups = [bins == index for index in range(bin_count)]
        if len(levels := np.unique(position)) <= 2 * bin_count:
            groups = [position == level for level in levels]
        groups = [
            group for group in groups if _MIN_BIN_COUNT <= group[0].sum() <= group[0].size - _MIN_BIN_COUNT
        ]
        columns += [*groups, ranks]
    start_basis, end_basis = map(_build_orthonormal_basis, np.stack(columns, axis=-1))
    products = start_basis.T @ end_basis
    return min(float(np.linalg.norm(products, 2)), 1.0) if products.size else 0.0


def _build_orthonormal_basis(features: Array) -> Array:
    vectors, singular_values, _ = np.linalg.svd(features - features.mean(axis=0), full_matrices=False)
    return vectors[:, singular_values > _RANK_TOLERANCE * singular_values.max(initial=1.0)]
