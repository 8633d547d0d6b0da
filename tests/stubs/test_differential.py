"""Array and frame code gives the same values in the IR as in NumPy, pandas, scikit-learn and patsy."""

import random

import numpy as np
import pandas as pd
import patsy
import pytest

from auditor.ir import graph
from auditor.ir.evaluator import Evaluator
from auditor.ir.events import Draw
from auditor.ir.nodes import StatisticNode
from auditor.ir.operations import Op

ROW_COUNT = 14
INPUTS = f"a, b, c = rng.normal(size={ROW_COUNT}), rng.normal(size={ROW_COUNT}), rng.normal(size={ROW_COUNT})"
STATISTICS = {
    "mean": np.nanmean,
    "std": np.nanstd,
    "min": np.nanmin,
    "max": np.nanmax,
    "median": np.nanmedian,
    "percentile": np.nanpercentile,
}


def evaluate_column(root, inputs):
    """Evaluate `root` in each row, supplying the masks and statistics that `Evaluator` lacks."""
    columns = dict(inputs)

    def evaluate_rows(node):
        rows = ({key: column[row] for key, column in columns.items()} for row in range(ROW_COUNT))
        return np.array([Evaluator(0, row, simulated_data=True).evaluate_node(node) for row in rows], float)

    for node in sorted(graph.walk_nodes([root]), key=lambda node: node.order):
        if node.op is Op.BLANKING_MASK:
            columns[node] = evaluate_rows(node.args[0])
        elif node.op is Op.INCOMPLETE:
            columns[node] = np.where(columns[node.args[1]], np.nan, evaluate_rows(node.args[0]))
        elif isinstance(node, StatisticNode):
            values = evaluate_rows(node.args[0])[evaluate_rows(graph.get_row_mask(node.args[0])) > 0]
            statistic = STATISTICS[node.name](values, *map(graph.require_number, node.args[1:]))
            columns[node] = np.full(ROW_COUNT, statistic)
    return evaluate_rows(root)


@pytest.fixture
def assert_same_columns(interpret_script):
    def compare(statements, expressions):
        """Each expression is made the mean of a draw, so that an event refers to its node."""
        code = "\n".join([INPUTS, *statements])
        program = interpret_script("\n".join([code, *(f"rng.normal({text}, 1)" for text in expressions)]))
        draws = [event.value for event in program.events if isinstance(event, Draw)]
        assert len(draws) == 3 + len(expressions), code
        inputs = dict(zip(draws, np.random.default_rng(0).normal(size=(3, ROW_COUNT)), strict=False))
        namespace = {"np": np, "pd": pd, "patsy": patsy, "rng": np.random.default_rng(0)}
        exec(code, namespace)
        for text, draw in zip(expressions, draws[3:], strict=True):
            expected = np.asarray(eval(text, namespace), float)
            np.testing.assert_allclose(
                evaluate_column(draw.args[0], inputs), expected, atol=1e-9, err_msg=f"{code}\n{text}"
            )

    return compare


NUMPY_STATEMENTS = (
    "block = data[:, :2]",
    "block = data[:, 1:]",
    "block = data[:, ::2]",
    "block = data[:, [0, 2]]",
    "block = data[:, 1:].copy()",
    "block = np.asarray(data)[:, :2]",
    "block = np.array(data)[:, :2]",
    "column = data[:, {index}]",
    "column = block[:, {small_index}]",
    "column = data[:, {index}].copy()",
    "column = column[:]",
    "column = column[()]",
    "column = column.flatten()",
    "column = column.reshape(-1)",
    "column = column.reshape(-1, 1)[:, 0]",
    "column = column + 1",
    "data[{mask}, {index}] = {number}",
    "data[:, {index}] = b * {number}",
    "data[:, {index}] += column",
    "block[{mask}, {small_index}] = {number}",
    "block *= {number}",
    "column[{mask}] = {number}",
    "column[:] = c + {number}",
)
PANDAS_STATEMENTS = (
    "other = frame[:]",
    "other = frame",
    "other = frame.copy(deep=False)",
    "other = frame[['x', 'y']]",
    "other = frame.reset_index(drop=True)",
    "other = frame.assign(y=pd.col('x') * {number})",
    "series = frame[{name}]",
    "series = other.x",
    "series = frame.loc[:, {name}]",
    "frame.loc[{mask}, {name}] = {number}",
    "other.loc[{mask}, {name}] = {number}",
    "frame[{name}] = series * {number}",
    "series[{mask}] = {number}",
    "series.fillna({number}, inplace=True)",
    "series.mask({mask}, {number}, inplace=True)",
    "series = series.where({mask}, {number})",
    "other = frame.fillna({{{name}: {number}}}, inplace=True)",
    "other = frame.fillna({number})",
)


def generate_statements(templates, seed):
    generator = random.Random(seed)
    return [
        template.format(
            index=generator.randrange(3),
            small_index=generator.randrange(2),
            name=repr(generator.choice("xy")),
            mask=f"{generator.choice('abc')} > {generator.uniform(-0.5, 0.5):.2f}",
            number=f"{generator.uniform(1, 5):.2f}",
        )
        for template in generator.choices(templates, k=8)
    ]


@pytest.mark.parametrize("seed", range(60))
def test_numpy_views_and_copies(assert_same_columns, seed):
    setup = ["data = np.column_stack([a, b, c])", "block, column = data[:, :2], data[:, 0]"]
    expressions = ["data[:, 0]", "data[:, 1]", "data[:, 2]", "block[:, 0]", "block[:, 1]", "column"]
    assert_same_columns([*setup, *generate_statements(NUMPY_STATEMENTS, seed)], expressions)


@pytest.mark.parametrize("seed", range(60))
def test_pandas_copy_on_write(assert_same_columns, seed):
    setup = [
        "frame = pd.DataFrame({'x': np.where(c > 0.5, np.nan, a), 'y': b})",
        "other, series = frame.copy(), frame['x']",
    ]
    expressions = ["frame['x']", "frame['y']", "other['x']", "other['y']", "series"]
    assert_same_columns([*setup, *generate_statements(PANDAS_STATEMENTS, seed)], expressions)


SKLEARN_SETUP = [
    "from sklearn import impute, pipeline, preprocessing",
    "train = np.column_stack([np.where(c > 0.5, np.nan, a), b])",
    "test = np.column_stack([np.where(b > 0.3, np.nan, c), a])",
]


@pytest.mark.parametrize(
    "scaler",
    [
        "StandardScaler()",
        "StandardScaler(with_mean=False)",
        "StandardScaler(with_std=False)",
        "MinMaxScaler()",
        "MinMaxScaler((-1, 3))",
        "MaxAbsScaler()",
        "RobustScaler()",
        "RobustScaler(with_centering=False, quantile_range=(10, 80))",
        "FunctionTransformer(np.sinh, np.arcsinh, check_inverse=False)",
    ],
)
def test_scalers_use_the_data_of_their_fit(assert_same_columns, scaler):
    expressions = [
        "scaler.transform(test)[:, 0]",
        "scaler.transform(test)[:, 1]",
        "scaler.inverse_transform(test)[:, 0]",
    ]
    assert_same_columns([*SKLEARN_SETUP, f"scaler = preprocessing.{scaler}.fit(train)"], expressions)


@pytest.mark.parametrize(
    "expression",
    [
        "preprocessing.scale(a, with_std=False)",
        "preprocessing.scale(a, with_mean=False)",
        "preprocessing.minmax_scale(a, feature_range=(2, 5))",
        "preprocessing.robust_scale(a)",
        "a * preprocessing.StandardScaler().fit(train).scale_[1]",
        "a + preprocessing.MinMaxScaler().fit(train).data_range_[0]",
        "impute.SimpleImputer().fit(train).transform(test)[:, 0]",
        "impute.SimpleImputer(strategy='median').fit_transform(train)[:, 0]",
        "impute.SimpleImputer(strategy='constant', fill_value=7).fit_transform(train)[:, 0]",
        "impute.SimpleImputer(missing_values=-9).fit_transform(np.where(b > 0, -9, a).reshape(-1, 1))[:, 0]",
        "pipeline.make_pipeline(impute.SimpleImputer(), scaler).fit_transform(train)[:, 0]",
        "pd.Series(np.where(b > 0, -9, a)).replace(-9, np.nan).fillna(4)",
        "pd.Series(np.where(b > 0, -9, a)).replace({-9: np.nan}).isna()",
        "pd.Series(np.where(b > 0, -9, a)).replace([-8, -9], np.nan).fillna(4)",
        "pd.Series(np.where(b > 0, None, a)).isna()",
        "pd.Series(train[:, 0]).to_numpy(na_value=-9)",
        "np.ma.masked_array(a, mask=b > 0).filled(3)",
        "np.ma.array(a, mask=b > 0).mask",
        "np.ma.getmaskarray(np.ma.masked_where(b > 0, a))",
        "np.ma.masked_equal(np.where(b > 0, -9, a), -9).filled(3)",
        "np.ma.masked_invalid(train[:, 0]).filled(3)",
        "a - np.ma.masked_array(a, b > 0).mean()",
    ],
)
def test_imputers_sentinels_and_masked_arrays(assert_same_columns, expression):
    assert_same_columns([*SKLEARN_SETUP, "scaler = preprocessing.MinMaxScaler()"], [expression])


@pytest.mark.parametrize(
    "term",
    [
        "center(x)",
        "I(center(x) ** 2)",
        "standardize(x):center(y)",
        "np.exp(scale(center(x) + y))",
        "scale(x, center=False)",
    ],
)
def test_stateful_transforms_keep_the_moments_of_their_fit(assert_same_columns, term):
    statements = [
        f"design = patsy.dmatrix('0 + {term}', pd.DataFrame({{'x': a, 'y': b}}))",
        "(new,) = patsy.build_design_matrices([design.design_info], pd.DataFrame({'x': c, 'y': a}))",
    ]
    assert_same_columns(statements, ["np.asarray(design)[:, 0]", "np.asarray(new)[:, 0]"])
