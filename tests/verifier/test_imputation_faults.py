"""Four faults from public bug reports, each beside its corrected version."""

import math

import numpy as np
import pytest

import auditor


@pytest.mark.parametrize("support", [[50, 60, 70, 80, 90], auditor.Interval(0, math.inf)])
@pytest.mark.parametrize(
    ("order", "causes"), [(["bmi", "excess"], []), (["excess", "bmi"], ["stale-passive"])]
)
def test_passive_visited_before_its_source(support, order, causes):
    passive = {"excess": lambda x, r: max(r["bmi"] - 25, 0), "bmi": lambda x, r: x / r["height"] ** 2}

    def compute_log_covariate(x, record):
        return -0.5 * ((x - 70) / 12) ** 2

    def compute_log_likelihood(x, record):
        return -0.5 * (record["y"] - 0.3 * record["excess"]) ** 2

    def update(x, record, rng):
        proposed = rng.choice(support) if isinstance(support, list) else abs(rng.normal(x, 10))
        trial = {**record, "excess": max(proposed / record["height"] ** 2 - 25, 0)}
        ratio = (
            compute_log_covariate(proposed, trial)
            + compute_log_likelihood(proposed, trial)
            - compute_log_covariate(x, record)
        )
        x = proposed if np.log(rng.random()) < ratio - compute_log_likelihood(x, record) else x
        for name in order:
            record[name] = passive[name](x, record)
        return x

    records = [{"height": 1.65, "y": 0.8}]
    report = auditor.verify(
        update,
        covariate=compute_log_covariate,
        likelihood=compute_log_likelihood,
        support=support,
        records=records,
        passive=passive,
    )
    assert (report.verdict, report.causes) == ("fail" if causes else "pass", causes)
    if causes:
        (explanation,) = report.records[0].explanations
        assert "'excess' is computed before the passives that it depends on" in explanation.message


@pytest.mark.parametrize(("count", "verdict"), [("dimension", "pass"), ("walkers", "fail")])
def test_stretch_move_exponent(count, verdict):
    def compute_log_covariate(x, record):
        return -0.5 * x**2

    def compute_log_likelihood(x, record):
        return -0.5 * (record["y"] - x) ** 2

    def update(x, record, rng):
        partner = rng.choice(record["others"])
        stretch = (1 + rng.random()) ** 2 / 2
        proposed = partner + stretch * (x - partner)
        exponent = {"dimension": 1, "walkers": len(record["others"]) + 1}[count] - 1
        change = sum(
            f(proposed, record) - f(x, record) for f in (compute_log_covariate, compute_log_likelihood)
        )
        return proposed if np.log(rng.random()) < exponent * np.log(stretch) + change else x

    records = [{"y": 1.0, "others": [-0.4, 0.3, 1.5]}]
    report = auditor.verify(
        update,
        covariate=compute_log_covariate,
        likelihood=compute_log_likelihood,
        support=auditor.Interval(),
        records=records,
    )
    assert (report.verdict, report.method) == (verdict, "pointwise"), report


@pytest.mark.parametrize(("shift", "verdict"), [(1, "pass"), (0, "fail")])
def test_likelihood_uses_t_where_the_model_uses_t_minus_one(shift, verdict):
    def compute_log_survival(x, periods):
        return periods * math.log1p(-1 / (1 + math.exp(2 - 0.6 * x)))

    def compute_log_event(x, periods):
        return compute_log_survival(x, periods) - math.log1p(math.exp(2 - 0.6 * x))

    def update(x, record, rng):
        weights = np.exp([compute_log_event(level, record["t"] - shift) for level in range(4)])
        return rng.choice(4, p=weights / weights.sum())

    report = auditor.verify(
        update,
        covariate=lambda x, record: 0.0,
        likelihood=lambda x, record: compute_log_event(x, record["t"] - 1),
        support=range(4),
        records=[{"t": 1}, {"t": 6}],
    )
    assert [record.verdict for record in report.records] == [verdict, verdict]
    assert report.method == "exact"


@pytest.mark.parametrize(("conditional", "verdicts"), [(True, ["pass", "pass"]), (False, ["fail", "fail"])])
def test_covariate_drawn_from_its_marginal(conditional, verdicts):
    def compute_log_likelihood(x, record):
        return -0.5 * (record["y"] - x - record["z"]) ** 2

    def update(x, record, rng):
        proposed = rng.normal(0.6 * record["z"], 0.8) if conditional else rng.normal(0, 1)
        return (
            proposed
            if np.log(rng.random())
            < compute_log_likelihood(proposed, record) - compute_log_likelihood(x, record)
            else x
        )

    report = auditor.verify(
        update,
        covariate=lambda x, record: -0.5 * ((x - 0.6 * record["z"]) / 0.8) ** 2,
        likelihood=compute_log_likelihood,
        support=auditor.Interval(),
        records=[{"y": 1.0, "z": 1.5}, {"y": 0.0, "z": 0.0}],
    )
    assert [record.verdict for record in report.records] == verdicts
    assert report.method == "pointwise"
