"""Regressions from statsmodels, scikit-learn, numpy and scipy."""

from auditor.interpreter import indexing, iteration, loops
from auditor.interpreter.values import Instance, LibraryObject, Value, box_value, build_sequence
from auditor.ir import graph, tables
from auditor.ir.builder import (
    build_call,
    build_constant,
    build_elementwise_call,
    build_input,
    build_not,
    build_opaque,
    build_operation,
    build_statistic,
    reduce_terms,
    substitute_nodes,
)
from auditor.ir.graph import strip_row_selection
from auditor.ir.nodes import NONE, ONE, ZERO, FitNode, Node
from auditor.ir.operations import Op
from auditor.stubs import arithmetic, formulas, linear_algebra
from auditor.stubs.registry import Call, register_function, register_stub

# The inverse link of each model; None is the identity.
_INVERSE_LINKS: dict[str, Op | None] = {
    **dict.fromkeys(
        (
            "ols",
            "wls",
            "gls",
            "rlm",
            "mixedlm",
            "gaussian",
            "linearregression",
            "bayesianridge",
            "ridge",
            "ridgecv",
            "lasso",
            "elasticnet",
            "ardregression",
            "huberregressor",
        )
    ),
    **dict.fromkeys(("logit", "binomial", "logisticregression", "logisticregressioncv"), Op.EXPIT),
    **dict.fromkeys(("poisson", "negativebinomial", "poissonregressor", "phreg"), Op.EXP),
    "probit": Op.NDTR,
}
_UNKNOWN_LINK = Op.CALL
_WEIGHT_KEYWORDS = ("weights", "freq_weights", "var_weights")
_FIT_STATISTICS = """ssr scale mse_resid df_resid df_model nobs bse normalized_cov_params pvalues tvalues
rsquared llf aic bic alpha_ lambda_ sigma_"""


def _get_inverse_link(call: Call, name: str) -> Op | None:
    if name in ("glm", "gee"):
        family = call.get_node({"GLM": 2, "GEE": 4}.get(call.name), "family")
        name = "gaussian" if family is NONE else str(family.payload).rpartition(".")[2].lower()
        name = name if family is NONE or not family.args else ""
    return _INVERSE_LINKS.get(name, _UNKNOWN_LINK)


@register_function("Binomial Gaussian")
@register_stub("statsmodels", "Gamma")
def _create_family(call: Call) -> Node:
    return build_call(call.name, *map(call.interpreter.to_node, (*call.args, *call.keywords.values())))


@register_stub(
    "statsmodels",
    "OLS WLS GLS GLM RLM GEE Logit Probit Poisson MNLogit NegativeBinomial "
    "PHReg MixedLM OrderedModel QuantReg",
)
def _create_array_model(call: Call) -> Value:
    response = call.get_argument(0, "endog")
    if response is None or call.get_argument(1, "exog") is None:
        return _create_family(call)
    return LibraryObject(
        "statsmodels model",
        design=call.get_node(1, "exog"),
        response=call.interpreter.to_node(response),
        link=_get_inverse_link(call, call.name.lower()),
        status=call.get_node(None, "status"),
        weights=call.get_node(2 if call.name == "WLS" else None, *_WEIGHT_KEYWORDS),
    )


@register_stub(
    "statsmodels",
    "ols wls gls glm rlm gee logit probit poisson mnlogit negativebinomial "
    "phreg mixedlm quantreg from_formula",
)
def _create_formula_model(call: Call) -> Value | None:
    name = call.owner_name.lower() if call.name == "from_formula" else call.name
    formula, data = call.get_node(0, "formula"), call.get_node(2 if name == "gee" else 1, "data")
    if subset := indexing.to_row_mask(call.get_node(None, "subset")):
        data = tables.select_rows(data, subset)
    iteration.request_unrolling(formula)
    formula_text = graph.get_string_constant(formula)
    matrices = formulas.build_design_matrices(call.interpreter, formula_text, data) if formula_text else None
    reason = (
        "this formula could not be read" if formula_text else "this formula is not known until the code runs"
    )
    response, design = matrices or (
        build_opaque(data),
        call.interpreter.report_unsupported(reason, data, formula),
    )
    link = _get_inverse_link(call, name)
    return LibraryObject(
        "statsmodels model",
        design=design,
        response=response or NONE,
        link=link,
        formula=formula_text if matrices else None,
        frame=data,
        status=NONE,
        weights=call.get_node(None, *_WEIGHT_KEYWORDS),
    )


@register_stub("statsmodels model", "fit fit_regularized")
def _fit_statsmodels(call: Call) -> Value:
    slots = call.receiver.slots
    response = (
        slots["response"]
        if slots["status"] is NONE
        else build_elementwise_call("survival", slots["response"], slots["status"])
    )
    result = linear_algebra.emit_fit(
        call.interpreter,
        slots["design"],
        response,
        linear=slots["link"] is None,
        binary=slots["link"] in (Op.EXPIT, Op.NDTR),
    )
    result.event.resampled |= linear_algebra.is_bootstrap(slots["weights"])
    results = LibraryObject("results")
    results.slots = {**slots, "params": result, "model": call.receiver}
    return results


@register_stub("statsmodels model.", "exog endog")
def _get_model_matrix(call: Call) -> Value:
    result: Node = call.receiver.slots["design" if call.name == "exog" else "response"]
    return result


@register_stub("results.", _FIT_STATISTICS)
@register_stub("estimator.", _FIT_STATISTICS)
@register_stub("results", "cov_params conf_int summary")
@register_stub("estimator", "score")
def _get_fit_statistic(call: Call) -> Node:
    return build_statistic(call.name, call.receiver.slots.get("params", NONE))


def _build_prediction(call: Call, design: Node, params: Node, link: Op | None) -> Node:
    if isinstance(params, FitNode) and design is not params.args[0]:
        params.event.predicts = True
    predictor = linear_algebra.multiply_matrices(call.interpreter, design, params)
    return (
        predictor
        if link is None
        else build_elementwise_call("prediction", predictor)
        if link is _UNKNOWN_LINK
        else build_operation(link, predictor)
    )


@register_stub("results", "predict")
@register_stub("results.", "fittedvalues resid")
def _predict_statsmodels(call: Call) -> Node | None:
    slots, exog = call.receiver.slots, call.get_argument(1, "exog")
    design = slots["design"] if exog is None else call.interpreter.to_node(exog)
    if exog is not None and "formula" in slots:
        result = (
            formulas.build_design_matrices(
                call.interpreter, slots["formula"].partition("~")[2], design, slots["frame"]
            )
            if slots["formula"]
            else None
        )
        design = result[1] if result else build_opaque(design)
    is_linear_predictor = call.get_constant(None, "linear") or call.get_constant(None, "which") == "linear"
    mean = _build_prediction(call, design, slots["params"], None if is_linear_predictor else slots["link"])
    return build_operation(Op.SUB, slots["response"], mean) if call.name == "resid" else mean


@register_stub("statsmodels model", "predict")
def _predict_from_parameters(call: Call) -> Node:
    slots = call.receiver.slots
    return _build_prediction(
        call, call.get_node(2, "exog", default=slots["design"]), call.get_node(1, "params"), slots["link"]
    )


@register_stub("sklearn", "*")
@register_stub("xgboost", "*")
@register_stub("lightgbm", "*")
@register_stub("catboost", "*")
def _create_estimator(call: Call) -> Value | None:
    if not call.name[0].isupper() or (
        not call.name.endswith(("Regressor", "Classifier", "SVC", "SVR", "NB"))
        and call.name.lower() not in _INVERSE_LINKS
    ):
        return None
    return LibraryObject(
        "estimator",
        link=_INVERSE_LINKS.get(call.name.lower(), _UNKNOWN_LINK),
        intercept=call.get_constant(None, "fit_intercept") is not False,
    )


def _add_intercept(call: Call, columns: Node) -> Node:
    if not call.receiver.slots["intercept"]:
        return columns
    if tables.is_closed(columns):
        return tables.stack_columns([ONE, columns])
    return tables.build_table(
        "frame", {"Intercept": ONE, **tables.get_columns(columns)}, tables.get_remainder(columns)
    )


@register_stub("estimator", "fit")
def _fit_estimator(call: Call) -> Value:
    link = call.receiver.slots["link"]
    result = linear_algebra.emit_fit(
        call.interpreter,
        _add_intercept(call, call.get_node(1, "X")),
        call.get_node(2, "y"),
        linear=link is None,
        binary=link is Op.EXPIT,
    )
    result.event.resampled |= linear_algebra.is_bootstrap(call.get_node(3, "sample_weight"))
    call.interpreter.heap.write(call.receiver, "params", result)
    return call.receiver


@register_stub("method", "fit")
def _fit_unknown_estimator(call: Call) -> Value | None:
    """Record the fit of an estimator whose constructor was not seen, since it still reads its columns."""
    if len(call.args) != 3 or call.first_node.op not in (Op.CALL, Op.OPAQUE):
        return None
    linear_algebra.emit_fit(
        call.interpreter, call.get_node(1), call.get_node(2), linear=False
    ).event.predicts = True
    return call.first_argument


@register_stub("sklearn", "cross_val_score cross_validate cross_val_predict")
def _cross_validate(call: Call) -> Node:
    estimates = linear_algebra.emit_fit(
        call.interpreter, call.get_node(1, "X"), call.get_node(2, "y"), linear=False
    )
    estimates.event.predicts = True
    return build_statistic("score", estimates)


@register_stub("sklearn", "train_test_split")
def _split_train_test(call: Call) -> Value:
    mask = call.interpreter.to_condition(build_input("training"))
    return build_sequence(
        [
            tables.select_rows(call.interpreter.to_node(part), side)
            for part in call.args
            for side in (mask, build_not(mask))
        ]
    )


@register_stub("estimator.", "coef_ intercept_")
def _get_sklearn_coefficients(call: Call) -> Value | None:
    slots = call.receiver.slots
    if "params" not in slots:
        return None
    if not slots["intercept"]:
        result = slots["params"] if call.name == "coef_" else ZERO
    else:
        result = tables.build_item(
            slots["params"], build_constant(range(1, 2)) if call.name == "coef_" else ZERO
        )
    return tables.build_positional_table("vector", [result]) if slots["link"] is Op.EXPIT else result


@register_stub("estimator", "predict predict_proba decision_function")
def _predict_estimator(call: Call) -> Value | None:
    slots = call.receiver.slots
    if "params" not in slots:
        return None
    link = None if call.name == "decision_function" else slots["link"]
    mean = _build_prediction(call, _add_intercept(call, call.get_node(1, "X")), slots["params"], link)
    if call.get_constant(2, "return_std"):
        return build_sequence([mean, build_statistic("predictive", slots["params"])], is_tuple=True)
    classes = build_elementwise_call("classes", mean)
    if call.name == "predict_proba":
        return tables.build_table("matrix", {1: mean}, classes)
    return classes if link is Op.EXPIT else mean


@register_function("polyfit")
def _fit_polynomial(call: Call) -> Value | None:
    degree = call.get_constant(2, "deg")
    if type(degree) is not int or not 0 <= degree < iteration.MAX_UNROLLED_RANGE:
        return None
    design = tables.build_positional_table(
        "matrix", [arithmetic.build_power(call.first_node, index) for index in range(degree, -1, -1)]
    )
    result = linear_algebra.emit_fit(call.interpreter, design, call.get_node(1, "y"))
    return (
        build_sequence([result, build_statistic("cov", result)], is_tuple=True)
        if call.get_constant(None, "cov")
        else result
    )


@register_function("linregress linear_regression")
def _fit_simple_regression(call: Call) -> Value:
    result = linear_algebra.emit_fit(
        call.interpreter,
        tables.build_positional_table("matrix", [call.first_node, ONE]),
        call.get_node(1, "y"),
    )
    instance = Instance(None)
    instance.slots = {
        "slope": box_value(tables.build_item(result, ZERO)),
        "intercept": box_value(tables.build_item(result, ONE)),
    }
    for name in ("rvalue", "pvalue", "stderr") if call.name == "linregress" else ():
        instance.slots[name] = box_value(build_statistic(name, result))
    return instance


@register_function("minimize")
def _minimize_objective(call: Call) -> Value | None:
    """Model a maximum-likelihood fit: each parameter's column is its multiplier in the objective."""
    objective, theta = call.get_argument(0, "fun"), build_input()
    extra = loops.unpack_value(call.interpreter, call.get_argument(2, "args") or build_sequence([]), None)
    if objective is None or extra is None:
        return None
    value = tables.flatten_columns(
        call.interpreter.to_node(call.interpreter.call(objective, [theta, *extra]))
    )
    parts = list(graph.walk_nodes(value[:1], lambda current: current.order < theta.order))
    entries = {
        part: int(graph.require_number(part.args[1]))
        for part in parts
        if part.op is Op.ITEM
        and part.args[0] is theta
        and graph.get_integer_constant(part.args[1]) is not None
    }
    columns = {
        entries[entry]: other
        for part in parts
        if part.op is Op.MUL
        for entry, other in (part.args, part.args[::-1])
        if entry in entries and not graph.depends_on(other, theta)
    }
    summed = [part.args[0] for part in parts if part.op is Op.SUM and graph.depends_on(part, theta)]
    if (
        not columns
        or not summed
        or not 0 <= min(entries.values()) <= max(entries.values()) < tables.MAX_COLUMNS
    ):
        return None
    design = tables.build_positional_table(
        "matrix", [columns.get(current, ONE) for current in range(max(entries.values()) + 1)]
    )
    response = substitute_nodes(reduce_terms(summed), dict.fromkeys(entries, build_constant(0.5)))
    result = linear_algebra.emit_fit(call.interpreter, design, response, linear=False)
    instance = Instance(None)
    instance.slots = {
        "x": box_value(result),
        **{name: box_value(build_statistic(name, result)) for name in ("fun", "hess_inv", "success")},
    }
    return instance


@register_stub("lifelines", "*")
def _create_survival_model(call: Call) -> Value | None:
    return LibraryObject("survival model") if call.name.endswith("Fitter") else None


@register_stub("survival model", "fit")
def _fit_survival(call: Call) -> Value | None:
    frame, names = (
        call.get_node(1, "df"),
        [call.get_constant(2, "duration_col"), call.get_constant(3, "event_col")],
    )
    if None in names or "formula" in call.keywords:
        return None
    response = build_elementwise_call(
        "survival", *(strip_row_selection(tables.select_column(frame, name)) for name in names)
    )
    call.interpreter.heap.write(
        call.receiver,
        "params_",
        linear_algebra.emit_fit(call.interpreter, tables.drop_columns(frame, names), response, linear=False),
    )
    return call.receiver
