"""Labelled data-frame samplers, which redraw a column in every row."""

import math

import numpy as np
import pandas as pd
from scipy import special, stats

import auditor

from .case import POSITIVE, REAL_LINE, Cases, Model

CASES = Cases()
register_update = CASES.register_update
RECORDS = pd.DataFrame(
    {"x": math.nan, "age": [-1.0, 0.3, 1.2], "y": [2.0, -0.5, 1.0], "case": [1, 0, 1]}, index=[104, 7, 55]
)


def compute_normal_covariate(x, r):
    return -0.5 * (x - 0.5 * r["age"]) ** 2


def compute_linear_likelihood(x, r):
    return -0.5 * (r["y"] - 0.8 * x) ** 2


def compute_logistic_likelihood(x, r):
    return special.log_expit((2 * r["case"] - 1) * (0.9 * x - 1))


LINEAR = Model(compute_normal_covariate, compute_linear_likelihood, REAL_LINE, RECORDS, column="x")
MARKER = Model(
    lambda x, r: -np.log(x) - 0.5 * ((np.log(x) - 0.3 * r["age"]) / 0.6) ** 2,
    compute_logistic_likelihood,
    POSITIVE,
    RECORDS,
    column="x",
)
GRADE = Model(
    lambda x, r: -0.3 * (x - 1 - r["age"]) ** 2, compute_logistic_likelihood, range(4), RECORDS, column="x"
)


def compute_change(model, frame, proposed):
    return model.compute_log_target(proposed, frame) - model.compute_log_target(frame["x"], frame)


@register_update(LINEAR, "pointwise", no_likelihood="likelihood-omitted", shifted="hastings-missing")
def return_series_after_step(frame, rng, fault):
    proposed = frame["x"] + rng.normal(0.3 if fault == "shifted" else 0, 1, len(frame))
    compute_log_density = LINEAR.covariate if fault == "no_likelihood" else LINEAR.compute_log_target
    log_ratio = compute_log_density(proposed, frame) - compute_log_density(frame["x"], frame)
    return proposed.where(np.log(rng.random(len(frame))) < log_ratio, frame["x"])


@register_update(MARKER, "pointwise", missing="hastings-missing")
def assign_accepted_rows_in_place(frame, rng, fault):
    frame["proposed"] = frame["x"] * np.exp(0.6 * rng.standard_normal(len(frame)))
    frame["u"] = rng.uniform(size=len(frame))
    ratio = np.exp(compute_change(MARKER, frame, frame["proposed"])) * (
        1 if fault else frame["proposed"] / frame["x"]
    )
    frame.loc[frame["u"] < ratio, "x"] = frame["proposed"]


@register_update(MARKER, "pointwise", stale_cache="stale-state", controls_skipped="likelihood-omitted")
def take_three_vectorised_steps(frame, rng, fault):
    def compute_log_density(values):
        weight = frame["case"] if fault == "controls_skipped" else 1
        return (
            MARKER.covariate(values, frame) + weight * MARKER.likelihood(values, frame) + np.log(values)
        ).to_numpy()

    current = frame["x"].to_numpy()
    density = compute_log_density(current)
    for _ in range(3):
        proposed = current * rng.lognormal(0, 0.7, len(frame))
        proposed_density = compute_log_density(proposed)
        accepted = np.log(rng.random(len(frame))) < proposed_density - density
        current = np.where(accepted, proposed, current)
        density = density if fault == "stale_cache" else np.where(accepted, proposed_density, density)
    return current


@register_update(LINEAR, "pointwise", variance_for_sd="wrong-scale")
def return_frame_of_conjugate_draws(frame, rng, fault):
    mean = (0.5 * frame["age"] + 0.8 * frame["y"]) / 1.64
    return frame.assign(
        x=stats.norm.rvs(mean, 1.64 ** (-1 if fault else -0.5), size=len(frame), random_state=rng)
    )


@register_update(LINEAR, "pointwise", twice="covariate-counted-twice")
def loop_over_rows(frame, rng, fault):
    values = []
    for row in frame.to_dict("records"):
        proposed = rng.normal(0.5 * row["age"])
        compute_log_density = LINEAR.compute_log_target if fault else LINEAR.likelihood
        ratio = math.exp(min(0, compute_log_density(proposed, row) - compute_log_density(row["x"], row)))
        values.append(proposed if rng.random() < ratio else row["x"])
    return values


@register_update(MARKER, None, keeps_rejected="rejected-proposal-kept")
def reject_for_pending_rows(frame, rng, fault):
    values, pending = np.empty(len(frame)), np.arange(len(frame))
    columns = {name: frame[name].to_numpy() for name in ("age", "case")}
    for _ in range(2 if fault else 1_000):
        rows = {name: column[pending] for name, column in columns.items()}
        values[pending] = rng.lognormal(0.3 * rows["age"], 0.6)
        pending = pending[rng.random(len(pending)) >= np.exp(MARKER.likelihood(values[pending], rows))]
        if not len(pending):
            break
    return values


def compute_grade_probabilities(frame, *, has_likelihood=True):
    compute_log_density = GRADE.compute_log_target if has_likelihood else GRADE.covariate
    return special.softmax(np.column_stack([compute_log_density(level, frame) for level in range(4)]), axis=1)


@register_update(GRADE, "exact", no_likelihood="likelihood-omitted")
def invert_row_cdfs(frame, rng, fault):
    cumulative = compute_grade_probabilities(frame, has_likelihood=not fault).cumsum(axis=1)
    return (rng.random((len(frame), 1)) > cumulative[:, :-1]).sum(axis=1)


@register_update(GRADE, "exact", first_row="any")
def choose_level_for_each_row(frame, rng, fault):
    probabilities = compute_grade_probabilities(frame)
    frame["x"] = [rng.choice(4, p=probabilities[0] if fault else row) for row in probabilities]
    return frame


@register_update(GRADE, "exact", clipped="hastings-missing")
def step_to_adjacent_grade(frame, rng, fault):
    proposed = frame["x"] + rng.choice([-2, -1, 1, 2], len(frame))
    proposed = proposed.clip(0, 3) if fault else proposed
    accepted = proposed.between(0, 3) & (
        np.exp(compute_change(GRADE, frame, proposed)) > rng.random(len(frame))
    )
    return np.where(accepted, proposed, frame["x"])


@register_update(GRADE, None, shared_uniform="shared-draw")
def invert_cdfs_by_group(frame, rng, fault):
    def draw_group(group):
        uniforms = rng.random() if fault else rng.random((len(group), 1))
        return group.assign(
            x=(compute_grade_probabilities(group).cumsum(axis=1)[:, :-1] < uniforms).sum(axis=1)
        )

    return pd.concat([draw_group(group) for _, group in frame.groupby("case")])


@register_update(GRADE, "statistical", at_current="likelihood-omitted")
def reject_candidate_batches(frame, rng, fault):
    prior = compute_grade_probabilities(frame, has_likelihood=False).cumsum(axis=1)
    candidates = (rng.random((len(frame), 60, 1)) > prior[:, None, :-1]).sum(axis=2)
    scored = frame[["x"]].to_numpy() if fault else candidates
    accepted = rng.random(candidates.shape) < np.exp(
        GRADE.likelihood(scored, {"case": frame[["case"]].to_numpy()})
    )
    return candidates[np.arange(len(frame)), accepted.argmax(axis=1)]


@register_update(LINEAR, None, centred="any")
def scale_step_by_column_spread(frame, rng, fault):
    x, rows = frame["x"].to_numpy(), {name: frame[name].to_numpy() for name in ("age", "y")}
    rows["age"] = rows["age"] - (rows["age"].max() if fault else 0)
    proposed = x + (0.5 + rows["y"].std()) * rng.normal(size=len(x))
    log_ratio = LINEAR.compute_log_target(proposed, rows) - LINEAR.compute_log_target(x, rows)
    return np.where(np.log(rng.random(len(x))) < log_ratio, proposed, x)


QUADRATIC = Model(
    compute_normal_covariate,
    lambda x, r: -0.5 * (r["y"] - 0.5 * x - 0.6 * r["x_squared"]) ** 2,
    REAL_LINE,
    RECORDS,
    {"x_squared": lambda x, r: x**2},
    "x",
)


@register_update(QUADRATIC, "pointwise", scored_stale="stale-passive", not_restored="stale-passive")
def refresh_passive_column(frame, rng, fault):
    trial = frame.assign(x=frame["x"] + rng.normal(size=len(frame)))
    squared = trial["x"] ** 2
    trial = trial if fault == "scored_stale" else trial.assign(x_squared=squared)
    log_ratio = QUADRATIC.compute_log_target(trial["x"], trial) - QUADRATIC.compute_log_target(
        frame["x"], frame
    )
    frame["x"] = np.where(rng.exponential(size=len(frame)) > -log_ratio, trial["x"], frame["x"])
    frame["x_squared"] = squared if fault == "not_restored" else frame["x"] ** 2


TWO_COLUMNS = Model(
    lambda x, r: compute_normal_covariate(x[0], r) + np.log(x[1]) - x[1],
    lambda x, r: -0.5 * (r["y"] - x[0] - 0.5 * x[1]) ** 2,
    auditor.Product(REAL_LINE, POSITIVE),
    RECORDS,
    column=["x", "w"],
)


@register_update(TWO_COLUMNS, "pointwise", missing="hastings-missing")
def propose_two_columns(frame, rng, fault):
    current, steps = frame[["x", "w"]].to_numpy(), rng.normal(size=(len(frame), 2))
    proposed = np.column_stack([current[:, 0] + steps[:, 0], current[:, 1] * np.exp(steps[:, 1])])
    log_ratio = TWO_COLUMNS.compute_log_target(proposed.T, frame) - TWO_COLUMNS.compute_log_target(
        current.T, frame
    )
    accepted = np.log(rng.random(len(frame))) < log_ratio.to_numpy() + (
        0 if fault else np.log(proposed[:, 1] / current[:, 1])
    )
    return np.where(accepted[:, None], proposed, current)
