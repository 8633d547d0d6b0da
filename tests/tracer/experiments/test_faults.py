"""Each right sampler is fully checked with no finding, and each edit of it gets the code of its fault."""

import textwrap

import numpy as np
import pandas as pd
import pytest

PRELUDE = """
import numpy as np
import pandas as pd

data = pd.read_csv("data.csv")
age, y, event = (data[name].to_numpy() for name in ("age", "y", "event"))
observed = data["dose"].to_numpy()
missing = np.isnan(observed)


def fit_model(design, response):
    inverse = np.linalg.inv(design.T @ design)
    estimate = inverse @ design.T @ response
    return estimate, inverse, np.sum((response - design @ estimate) ** 2)


def draw_model(design, response, rng):
    estimate, inverse, rss = fit_model(design, response)
    variance = rss / rng.chisquare(len(response) - len(estimate))
    return rng.multivariate_normal(estimate, variance * inverse), np.sqrt(variance)


def build_design(dose, rows=slice(None)):
    return np.column_stack([np.ones(len(dose)), age[rows], dose, np.maximum(dose - 2, 0)])
"""
ANALYSIS = """
estimates, variances = [], []
for seed in range(5):
    completed = impute_dose(np.random.default_rng(seed))
    estimate, inverse, rss = fit_model(build_design(completed), y)
    estimates.append(estimate)
    variances.append(rss / (len(y) - 4) * np.diag(inverse))
total = np.mean(variances, axis=0) + 1.2 * np.var(estimates, axis=0, ddof=1)
print(np.mean(estimates, axis=0), np.sqrt(total))
"""
COMPATIBLE_LOOP = """
def impute_dose(rng):
    dose = np.where(missing, np.nanmedian(observed), observed)
    predictors = np.column_stack([np.ones(len(age)), age])
    design = build_design(dose)
    for _ in range(10):
        beta, sigma = draw_model(design, y, rng)
        gamma, tau = draw_model(predictors, np.log(dose), rng)
        mean = predictors[missing] @ gamma

        def score_outcome(x):
            return -0.5 * ((y[missing] - build_design(x, missing) @ beta) / sigma) ** 2

        def score_covariate(x):
            return -0.5 * ((np.log(x) - mean) / tau) ** 2 - np.log(x)

{update}
        design = build_design(dose)  # refresh
    return dose
"""
UPDATES = {
    "metropolis": """
        x = dose[missing]
        score = score_outcome(x) + score_covariate(x)
        for _ in range(5):
            candidate = x * np.exp(rng.normal(0, 0.4, x.size))
            new_score = score_outcome(candidate) + score_covariate(candidate)
            log_ratio = new_score - score + np.log(candidate) - np.log(x)
            accepted = np.log(rng.random(x.size)) < log_ratio
            x = np.where(accepted, candidate, x)
            score = np.where(accepted, new_score, score)
        dose[missing] = x
        """,
    "independence": """
        x, candidate = dose[missing], rng.lognormal(mean, tau)
        ratio = np.exp(score_outcome(candidate) - score_outcome(x))
        dose[missing] = np.where(rng.random(x.size) < np.minimum(1, ratio), candidate, x)
        """,
    "resampling": """
        pool = rng.lognormal(mean[:, None], tau, (mean.size, 30))
        weights = np.exp(np.column_stack([score_outcome(column) for column in pool.T]))
        cumulative = np.cumsum(weights / weights.sum(axis=1, keepdims=True), axis=1)
        chosen = (rng.random(mean.size)[:, None] > cumulative).sum(axis=1)
        dose[missing] = pool[np.arange(mean.size), chosen]
        """,
    "rejection": """
        for position, row in enumerate(np.flatnonzero(missing)):
            while True:
                candidate = rng.lognormal(mean[position], tau)
                fitted = beta[0] + beta[1] * age[row] + beta[2] * candidate + beta[3] * max(candidate - 2, 0)
                if rng.random() < np.exp(-0.5 * ((y[row] - fitted) / sigma) ** 2):
                    break
            dose[row] = candidate
        """,
}
CHAINED = """
def impute_dose(rng):
    dose = observed.copy()
    predictors = np.column_stack([np.ones(len(age)), age, y])
    beta, sigma = draw_model(predictors[~missing], np.log1p(dose[~missing]), rng)
    dose[missing] = np.expm1(predictors[missing] @ beta + sigma * rng.standard_normal(missing.sum()))
    return dose
"""
SAMPLERS = {
    name: PRELUDE
    + COMPATIBLE_LOOP.format(update=textwrap.indent(textwrap.dedent(update), " " * 8))
    + ANALYSIS
    for name, update in UPDATES.items()
} | {"chained": PRELUDE + CHAINED + ANALYSIS}

FAULTS = [
    ("metropolis", "MH001", " + np.log(candidate) - np.log(x)", ""),
    ("metropolis", "MH002", "+ np.log(candidate) - np.log(x)", "+ np.log(x) - np.log(candidate)"),
    (
        "metropolis",
        "MH004",
        "x * np.exp(rng.normal(0, 0.4, x.size))",
        "np.maximum(x + rng.normal(0, 1, x.size), 1)",
    ),
    (
        "metropolis",
        "MH007",
        "np.log(rng.random(x.size)) < log_ratio",
        "np.log(rng.random(x.size)) < np.exp(log_ratio)",
    ),
    ("metropolis", "MH008", "x.size)) < log_ratio", "x.size)) > log_ratio"),
    ("metropolis", "MH009", "score = np.where(accepted, new_score, score)", "pass"),
    ("metropolis", "LIK001", "return -0.5 * ((y[missing]", "return 0 * ((y[missing]"),
    ("metropolis", "LIK003", "return -0.5 * ((y[missing]", "return -0.5 * event[missing] * ((y[missing]"),
    (
        "metropolis",
        "LIK004",
        "return -0.5 * ((np.log(x) - mean) / tau) ** 2 - np.log(x)",
        "return -np.log(x)",
    ),
    ("metropolis", "PAS001", "design = build_design(dose)  # refresh", "pass"),
    (
        "independence",
        "MH006",
        "- score_outcome(x))",
        "- score_outcome(x) + score_covariate(candidate) - score_covariate(x))",
    ),
    (
        "independence",
        "FCS001",
        "beta, sigma = draw_model(design, y, rng)",
        "beta, sigma = fit_model(design, y)[0], 0.8",
    ),
    ("resampling", "LIK001", "score_outcome(column)", "0 * column"),
    ("rejection", "PAS002", "max(candidate - 2, 0)", "max(dose[row] - 2, 0)"),
    ("rejection", "TRF004", "max(candidate - 2, 0)", "max(candidate - 1, 0)"),
    (
        "rejection",
        "TRF001",
        "fit_model(build_design(completed), y)",
        "fit_model(np.column_stack([build_design(completed)[:, :3], np.maximum(completed - 2.5, 0)]), y)",
    ),
    ("chained", "LIK006", "age, y])", "age])"),
    ("chained", "TRF002", "np.expm1(", "np.exp("),
    ("chained", "TRF003", "build_design(completed), y", "build_design(completed / completed.std()), y"),
    ("chained", "FCS001", "rng.multivariate_normal(estimate, variance * inverse)", "estimate"),
    ("chained", "FCS002", " + sigma * rng.standard_normal(missing.sum())", ""),
    ("chained", "FCS003", "default_rng(seed)", "default_rng(1)"),
    ("chained", "FCS007", " + 1.2 * np.var(estimates, axis=0, ddof=1)", ""),
    ("chained", "FCS008", "sigma * rng.standard", "sigma**2 * rng.standard"),
    ("chained", "FCS008", "standard_normal(missing.sum())", "standard_normal()"),
]


@pytest.fixture(autouse=True)
def write_data(write_file):
    rng = np.random.default_rng(0)
    age = rng.normal(size=240).round(2)
    dose = np.exp(0.6 + 0.2 * age + rng.normal(0, 0.4, 240)).round(3)
    y = 1 + 0.5 * age + 0.8 * dose + rng.normal(0, 0.8, 240)
    dose[rng.random(240) < 0.25] = np.nan
    pd.DataFrame({"age": age, "dose": dose, "y": y, "event": rng.integers(2, size=240)}).to_csv(
        "data.csv", index=False
    )


@pytest.mark.parametrize("name", SAMPLERS)
def test_right_sampler_is_fully_checked(run_trace, write_file, name):
    run = run_trace("--replay", write_file(SAMPLERS[name]))

    assert (run.status, run.codes, run.report["not_understood"], run.report["outcome"]) == (0, [], [], ["y"])
    assert [update["replay"]["verdict"] for update in run.report["updates"]] == ["pass"] * (name != "chained")


@pytest.mark.parametrize(
    ("name", "code", "old", "new"), FAULTS, ids=[f"{name}-{code}" for name, code, *_ in FAULTS]
)
def test_fault_is_found(run_trace, write_file, name, code, old, new):
    assert SAMPLERS[name].count(old) == 1

    run = run_trace(write_file(SAMPLERS[name].replace(old, new)))

    assert code in run.codes
    assert run.status == 1


def test_density_on_the_scale_of_the_walk_needs_no_jacobian(run_trace, write_file):
    source = (
        SAMPLERS["metropolis"]
        .replace(" + np.log(candidate) - np.log(x)", "")
        .replace("** 2 - np.log(x)", "** 2")
    )

    assert run_trace(write_file(source)).status == 0


def test_weights_with_a_proposal_density_are_not_passed(run_trace, write_file):
    source = SAMPLERS["resampling"].replace("mean[:, None], tau,", "mean[:, None], 0.7,")
    run = run_trace(
        write_file(source.replace("score_outcome(column)", "score_outcome(column) + score_covariate(column)"))
    )

    assert (run.status, run.codes) == (3, [])


def test_fill_that_no_experiment_covers_is_not_passed(run_trace, write_file):
    run = run_trace(write_file(PRELUDE + "print(np.nan_to_num(observed).max())"))

    assert (run.status, len(run.report["imputations"])) == (3, 1)


def test_data_that_is_passed_to_a_function_is_found(run_python, write_file):
    function = SAMPLERS["chained"].replace("def impute_dose(rng):", "def impute_dose(rng, observed, age, y):")
    call = """
def analyse_data(frame):
    arrays = [frame[name].to_numpy() for name in ("dose", "age", "y")]
    datasets = [impute_dose(np.random.default_rng(seed), *arrays) for seed in range(3)]
    return [np.polyfit(dose, frame["y"], 1) for dose in datasets]


def main():
    import auditor

    report = auditor.trace(analyse_data, pd.read_csv("data.csv"))
    print(report.status, report.outcome, *[finding.code for finding in report.findings])


main()
"""
    source = function.removesuffix(ANALYSIS) + call

    assert run_python(write_file(source)).stdout == "0 ['y']\n"
    assert run_python(write_file(source.replace("age, y])", "age])"))).stdout == "1 ['y'] LIK006\n"


def test_one_test_for_blocks_of_two_widths_is_logged(run_trace, write_file):
    source = """
        import numpy as np

        rng = np.random.default_rng(0)
        z = rng.normal(size=(100, 2))
        y = z.sum(axis=1) + rng.normal(size=100)
        z[:30, 0] = z[:10, 1] = np.nan
        z = np.nan_to_num(z)
        for _ in range(3):
            for rows, width in ((np.arange(10, 30), 1), (np.arange(10), 2)):
                for _ in range(3):
                    current = z[rows]
                    candidate = current.copy()
                    candidate[:, :width] = current[:, :width] + rng.normal(size=(len(rows), width))
                    both = np.array([current, candidate])
                    old, new = ((y[rows] - both.sum(axis=2)) ** 2 + (both**2).sum(axis=2)) / 2
                    accepted = np.log(rng.random(len(rows))) < old - new
                    z[rows[accepted]] = candidate[accepted]
        """

    run = run_trace("--records", "30", write_file(source), log=True)

    assert (run.status, {np.size(entry["proposed"]) for entry in run.log}) == (0, {1, 2})


@pytest.mark.parametrize(("indent", "codes"), [(" " * 12, []), (" " * 8, ["PAS001"])])
def test_group_mean_must_be_refreshed_after_each_row(run_trace, write_file, indent, codes):
    sampler = f"""
groups = np.arange(len(y)) // 20


def compute_means(dose):
    return np.array([dose[groups == group].mean() for group in range(12)])


def build_design(dose):
    return np.column_stack([np.ones(len(dose)), age, dose, compute_means(dose)[groups]])


def impute_dose(rng):
    dose = np.where(missing, np.nanmean(observed), observed)
    means = compute_means(dose)
    for _ in range(4):
        beta, sigma = draw_model(build_design(dose), y, rng)
        for row in np.flatnonzero(missing):
            residual = y[row] - beta[0] - beta[1] * age[row] - beta[3] * means[groups[row]]
            precision = 1 + (beta[2] / sigma) ** 2
            dose[row] = rng.normal((2 + beta[2] * residual / sigma**2) / precision, precision**-0.5)
{indent}means = compute_means(dose)
    return dose
"""

    assert run_trace(write_file(PRELUDE + sampler + ANALYSIS)).codes == codes


def test_outcome_option_overrides_the_analysis(run_trace, write_file):
    run = run_trace("--outcome", "event", write_file(SAMPLERS["chained"]))

    assert (run.report["outcome"], run.codes) == (["event"], ["LIK006"])


def test_suppressed_finding_is_counted(run_trace, write_file):
    source = SAMPLERS["metropolis"].replace(" + np.log(candidate) - np.log(x)", "")
    run = run_trace(write_file(source.replace("< log_ratio", "< log_ratio  # auditor: ignore[MH001]")))

    assert (run.status, run.codes) == (0, [])


@pytest.mark.parametrize("has_jacobian", [True, False])
def test_log_agrees_with_the_real_run(run_trace, write_file, has_jacobian):
    """The script prints the values of each decision for its first missing row."""
    statement = (
        "print(x[0], candidate[0], score_outcome(candidate)[0], score_covariate(x)[0], int(accepted[0]))"
    )
    source = SAMPLERS["metropolis"].replace("x = np.where(acc", f"{statement}\n            x = np.where(acc")
    run = run_trace(
        "--records",
        "1",
        write_file(source if has_jacobian else source.replace(" + np.log(candidate) - np.log(x)", "")),
        log=True,
    )

    expected = np.array([line.split() for line in run.stdout.splitlines()[:250]], dtype=float)
    logged = [
        [
            entry["current"],
            entry["proposed"],
            entry["likelihood"]["proposed"],
            entry["covariate"]["current"],
            entry["accepted"],
        ]
        for entry in run.log
    ]
    np.testing.assert_allclose(logged, expected, rtol=1e-9)
    needed, applied = np.transpose([list(entry["hastings"].values()) for entry in run.log])
    np.testing.assert_allclose(needed, np.log(expected[:, 1] / expected[:, 0]), atol=1e-7)
    np.testing.assert_allclose(applied, needed * has_jacobian, atol=1e-7)
    assert all(entry["explained"] for entry in run.log)
