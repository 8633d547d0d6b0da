"""Samplers from scipy and emcee pass, and copies with an injected fault fail."""

import emcee
import numpy as np
import pytest
from scipy import stats

from .suite.case import LEVELS, NORMAL
from .suite.finite import compute_posterior


@pytest.mark.parametrize(("likelihood", "causes"), [(1, []), (2, ["likelihood-counted-twice"])])
def test_scipy_discrete_sampler(likelihood, causes):
    distribution = stats.rv_discrete(
        values=(range(5), compute_posterior(LEVELS.records[0], likelihood=likelihood))
    )
    report = LEVELS.verify_update(lambda x, record, rng: distribution.rvs())
    assert (report.method, report.causes) == ("exact", causes)


class BiasedGaussianMove(emcee.moves.GaussianMove):
    def __init__(self, variance):
        super().__init__(variance)
        centred = self.get_proposal
        self.get_proposal = lambda coords, rng: centred(coords + 0.001, rng)


@pytest.mark.parametrize(
    ("move", "causes"), [(emcee.moves.GaussianMove, []), (BiasedGaussianMove, ["hastings-missing"])]
)
def test_emcee_metropolis_move(move, causes):
    def update(x, record, rng):
        def compute_log_probability(coords):
            return NORMAL.compute_log_target(coords[:, 0], record), None

        coords = np.array([[x]])
        model = emcee.model.Model(None, compute_log_probability, map, rng)
        state, _ = move(0.8).propose(model, emcee.State(coords, log_prob=compute_log_probability(coords)[0]))
        return state.coords[0, 0]

    report = NORMAL.verify_update(update)
    assert (report.method, report.causes) == ("pointwise", causes), report
    assert report.verdict == ("fail" if causes else "pass")
