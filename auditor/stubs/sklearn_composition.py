"""scikit-learn's `Pipeline`, `ColumnTransformer` and `clone`."""

from auditor.interpreter.values import Dictionary, LibraryMethod, LibraryObject, Sequence, Value
from auditor.ir import tables
from auditor.ir.builder import build_constant
from auditor.ir.nodes import NONE
from auditor.stubs.arguments import get_column_keys
from auditor.stubs.registry import Call, register_function, register_stub
from auditor.stubs.sklearn_transformers import IMPUTER_NAMES

_TRANSFORMER_KINDS = ("transformer", "pipeline", "column transformer")
_COMPOSITE_METHODS = "fit transform fit_transform"


def _is_transformer(value: Value) -> bool:
    return isinstance(value, LibraryObject) and value.kind in _TRANSFORMER_KINDS


def _get_tuples(value: Value | None, length: int) -> list[list[Value]] | None:
    """Return the items of each tuple in the list `value`, if all tuples are known and have `length` items."""
    items = value.known_values if isinstance(value, Sequence) else None
    tuples = [item.known_values or [] if isinstance(item, Sequence) else [] for item in items or ()]
    return tuples if tuples and all(len(parts) == length for parts in tuples) else None


def _call_part(call: Call, part: Value, method: str, *args: Value, **keywords: Value) -> Value:
    return call.interpreter.call(LibraryMethod(part, method), args, keywords)


@register_function("make_pipeline Pipeline")
def _create_pipeline(call: Call) -> Value | None:
    """Return a pipeline if each step is a known transformer or, in the last position, a known estimator."""
    if call.name == "Pipeline":
        pairs = _get_tuples(call.get_argument(0, "steps"), 2) or []
        names, steps = (
            [call.interpreter.to_node(name).payload for name, _ in pairs],
            [step for _, step in pairs],
        )
    else:
        steps = call.args
        names = [
            str(step.slots.get("name", index)).lower() if isinstance(step, LibraryObject) else index
            for index, step in enumerate(steps)
        ]
    if not steps or not all(map(_is_transformer, steps[:-1])) or not isinstance(steps[-1], LibraryObject):
        return None
    return LibraryObject("pipeline", parts=tuple(steps), names=tuple(names))


@register_stub("sklearn", "ColumnTransformer")
def _create_column_transformer(call: Call) -> Value | None:
    triples = _get_tuples(call.get_argument(0, "transformers"), 3)
    if not triples or not all(
        _is_transformer(part) and isinstance(keys, Sequence) for _, part, keys in triples
    ):
        return None
    selections = tuple(get_column_keys(call, keys) for *_, keys in triples)
    if not all(isinstance(key, str) for keys in selections for key in keys):
        return None
    return LibraryObject(
        "column transformer",
        parts=tuple(part for _, part, _ in triples),
        names=tuple(call.interpreter.to_node(name).payload for name, *_ in triples),
        selections=selections,
        keeps_remainder=call.get_node(None, "remainder") not in (NONE, build_constant("drop")),
    )


@register_stub("pipeline.", "named_steps")
@register_stub("column transformer.", "named_transformers_")
def _get_named_parts(call: Call) -> Dictionary:
    return Dictionary(dict(zip(call.receiver.slots["names"], call.receiver.slots["parts"], strict=True)))


@register_stub("pipeline", "__getitem__")
def _get_pipeline_step(call: Call) -> Value | None:
    steps: tuple[Value, ...] = call.receiver.slots["parts"]
    key = call.get_constant(1)
    if type(key) is int:
        return steps[key] if -len(steps) <= key < len(steps) else None
    return _get_named_parts(call).slots.get(key)


@register_stub("pipeline", "set_params")
@register_stub("column transformer", "set_params")
def _set_nested_options(call: Call) -> Value:
    """Pass each `part__option` to that part. Any other keyword may change any part."""
    parts = _get_named_parts(call).slots
    for keyword, value in call.keywords.items():
        name, _, option = keyword.partition("__")
        for part in [parts[name]] if option and name in parts else parts.values():
            _call_part(call, part, "set_params", **{option or "**": value})
    return call.receiver


@register_stub("pipeline", "set_output")
def _enable_frame_output(call: Call) -> Value:
    for step in filter(_is_transformer, call.receiver.slots["parts"]):
        _call_part(call, step, "set_output")
    return call.receiver


@register_stub("pipeline", f"{_COMPOSITE_METHODS} predict predict_proba")
def _run_pipeline(call: Call) -> Value:
    *transformers, last_step = call.receiver.slots["parts"]
    data = call.get_argument(1, "X") or NONE
    for transformer in transformers:
        data = _call_part(
            call, transformer, "fit_transform" if call.name.startswith("fit") else "transform", data
        )
    result = _call_part(call, last_step, call.name, data, *filter(None, [call.get_argument(2, "y")]))
    return call.receiver if call.name == "fit" else result


@register_stub("pipeline", "inverse_transform")
def _invert_pipeline(call: Call) -> Value:
    data = call.get_argument(1, "X") or NONE
    for step in reversed(call.receiver.slots["parts"]):
        if step.slots.get("name") not in IMPUTER_NAMES:
            data = _call_part(call, step, "inverse_transform", data)
    return data


@register_stub("column transformer", _COMPOSITE_METHODS)
def _transform_columns(call: Call) -> Value | None:
    slots, data = call.receiver.slots, call.get_node(1, "X")
    if slots["keeps_remainder"] and not tables.is_closed(data):
        return None
    outputs = [
        _call_part(call, part, call.name, tables.select_columns(data, keys))
        for part, keys in zip(slots["parts"], slots["selections"], strict=True)
    ]
    if call.name == "fit":
        return call.receiver
    if slots["keeps_remainder"]:
        outputs.append(tables.drop_columns(data, [key for keys in slots["selections"] for key in keys]))
    return tables.stack_columns(map(call.interpreter.to_node, outputs))


@register_stub("sklearn", "clone")
def _clone_estimator(call: Call) -> Value:
    def clone_object(original: Value) -> Value:
        if not isinstance(original, LibraryObject):
            return original
        clone = original.create_empty_copy()
        clone.slots = {**original.slots, "creation_loops": call.interpreter.context.loops}
        if "parts" in clone.slots:
            clone.slots["parts"] = tuple(map(clone_object, clone.slots["parts"]))
        return clone

    return clone_object(call.first_argument)
