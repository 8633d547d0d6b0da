"""Generators, draws and densities."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

from auditor.catalog.signatures import (
    BERNOULLI,
    JAX_DRAWS,
    NUMPY_DRAWS,
    SCIPY_DISTRIBUTIONS,
    SCIPY_RANDOM_VARIABLES,
    STDLIB_DRAWS,
    TENSOR_DISTRIBUTIONS,
    TORCH_DRAWS,
    UNIT_UNIFORM,
    Signature,
)
from auditor.interpreter import indexing, iteration
from auditor.interpreter.interpreter import Interpreter
from auditor.interpreter.values import (
    Element,
    ExternalName,
    LibraryObject,
    Sequence,
    Value,
    box_value,
    build_sequence,
)
from auditor.ir import graph, tables
from auditor.ir.builder import (
    build_and,
    build_call,
    build_constant,
    build_density,
    build_draw,
    build_elementwise_call,
    build_input,
    build_opaque,
    build_operation,
    build_positions,
    build_row_selection,
)
from auditor.ir.events import Density, Draw, Seeding
from auditor.ir.graph import strip_row_selection
from auditor.ir.nodes import FALSE, NONE, ONE, TRUE, ZERO, DrawNode, Node
from auditor.ir.operations import Op
from auditor.stubs import arithmetic, shapes
from auditor.stubs.registry import Call, register_function, register_stub

_GENERATOR_CONSTRUCTORS = frozenset(
    {"default_rng", "RandomState", "Generator", "Random", "SystemRandom", "check_random_state"}
)
_DRAWS_WITH_SHAPE_ARGUMENTS = frozenset({"rand", "randn"})
_OTHER_DRAWS = """dirichlet multinomial categorical wald pareto rayleigh vonmises f zipf hypergeometric
truncated_normal getrandbits logseries noncentral_chisquare noncentral_f multivariate_hypergeometric
random_integers triangular binomialvariate paretovariate vonmisesvariate weibullvariate"""
_DRAWS_WITHOUT_SIGNATURE = frozenset(_OTHER_DRAWS.split())
_TENSOR_PACKAGES = ("torch.", "numpyro.", "tensorflow", "distrax.")


def emit_draw(
    interpreter: Interpreter,
    signature: Signature | None,
    parameters: list[Node],
    seeding: Seeding | None,
    size: Node = NONE,
    kind: str = "",
) -> Node:
    def draw_cell(*values: Node) -> Node:
        event = interpreter.emit_read(Draw, signature, seeding, kind, None if size is NONE else size)
        functions = (scope.function.syntax for scope in interpreter.stack if scope.function)
        event.is_in_callback = not interpreter.vectorized_functions.isdisjoint(functions)
        mask = build_and(*map(graph.get_row_mask, values))
        event.value = build_draw(event, *(tables.map_columns(value, strip_row_selection) for value in values))
        return build_row_selection(event.value, mask)

    if signature is None:
        return draw_cell(*parameters)
    shape = tables.flatten_columns(size) or [NONE]
    if "cov" in signature.parameters or "covariance_matrix" in signature.parameters:
        mean, covariance = parameters
        if (
            mean.op is Op.FILL
            and (width := graph.get_integer_constant(mean.args[1]))
            and width <= iteration.MAX_UNROLLED_RANGE
        ):
            mean = tables.build_positional_table("vector", [mean.args[0]] * width)
        covariance = (
            build_call("variance", *map(strip_row_selection, tables.flatten_columns(covariance)))
            if covariance.op is Op.TABLE
            else covariance
        )
        result = tables.map_columns(mean, lambda centre: draw_cell(centre, covariance))
        return result if size is NONE or size is ONE else tables.convert_kind(result, "matrix")
    width = graph.get_integer_constant(shape[-1])
    if (
        width
        and 1 < width <= iteration.MAX_UNROLLED_RANGE
        and not any(value.op is Op.TABLE or value.op is Op.ROWS for value in parameters)
    ):
        parameters = parameters or [NONE]
        template = tables.build_positional_table("vector" if len(shape) == 1 else "matrix", [ZERO] * width)
        return tables.broadcast_function(
            lambda _, *values: draw_cell(*(value for value in values if value is not NONE)),
            template,
            *parameters,
        )
    return tables.broadcast_function(draw_cell, *parameters)


def bind_parameters(signature: Signature, call: Call, start: int = 0) -> list[Node]:
    unpacked = call.get_argument(None, "*", "**")
    return [
        call.get_node(
            start + index,
            name,
            default=build_constant(default)
            if default is not None and not unpacked
            else build_opaque(call.interpreter.to_node(unpacked or NONE)),
        )
        for index, (name, default) in enumerate(signature.parameters.items())
    ]


def resolve_seeding(interpreter: Interpreter, source: Value | None, package: str = "numpy") -> Seeding | None:
    """Return the event that seeded the generator behind the `random_state` argument `source`."""
    if isinstance(source, LibraryObject):
        seeding: Seeding | None = source.slots.get("seeding")
        return seeding
    if source is None or source is NONE:
        return interpreter.global_seedings.get(package)
    seed = interpreter.to_node(source)
    # An unknown argument may be a live generator.
    is_number = seed.op not in (Op.INPUT, Op.ITEM, Op.CALL, Op.OPAQUE) or graph.is_call_to(seed, "entry")
    return interpreter.emit(Seeding, seed) if is_number or seed in interpreter.integer_values else None


def _create_generator(call: Call, kind: str) -> Value:
    seed = call.get_argument(0, "seed", "x")
    if isinstance(seed, LibraryObject):
        return seed
    return LibraryObject(
        kind, seeding=resolve_seeding(call.interpreter, seed) if seed and seed is not NONE else None
    )


def call_random_function(name: str, call: Call) -> Value | None:
    """Handle a call of the dotted `name` that creates a generator, draws, or evaluates a density."""
    interpreter, (*_, owner, last) = call.interpreter, ("", *name.split("."))
    package = name.partition(".")[0]
    if last in _GENERATOR_CONSTRUCTORS:
        return _create_generator(call, "stdlib generator" if package == "random" else "generator")
    if last in ("seed", "manual_seed"):
        seeding = resolve_seeding(interpreter, call.get_argument(0, "seed", "a") or build_input())
        interpreter.global_seedings[package] = seeding
        return NONE
    if owner == "random" and package == "jax":
        return _call_jax_random(call)
    if owner == "random":
        return _draw_by_name(
            STDLIB_DRAWS if package == "random" else NUMPY_DRAWS,
            call,
            interpreter.global_seedings.get(package),
        )
    if package == "torch" and owner == "torch" and last in (*TORCH_DRAWS, "multinomial"):
        return _draw_by_name(TORCH_DRAWS, call, interpreter.global_seedings.get(package))
    if name.startswith(_TENSOR_PACKAGES) and last in TENSOR_DISTRIBUTIONS:
        return _freeze_distribution(TENSOR_DISTRIBUTIONS[last], call)
    if name == "statistics.NormalDist":
        parameters = call.get_node(0, "mu", default=ZERO), call.get_node(1, "sigma", default=ONE)
        return _freeze_distribution(SCIPY_DISTRIBUTIONS["norm"], Call(interpreter, "norm", [*parameters], {}))
    if ".stats." in name and last in SCIPY_DISTRIBUTIONS and owner == "stats":
        return _freeze_distribution(SCIPY_DISTRIBUTIONS[last], call)
    if name.startswith("scipy.stats.") and last in SCIPY_RANDOM_VARIABLES:
        return _freeze_distribution(SCIPY_RANDOM_VARIABLES[last], call)
    if ".stats." in name and owner in SCIPY_DISTRIBUTIONS:
        # Each method but `rvs` takes a point before the parameters, and `rvs` takes the size after them.
        signature, point_count = SCIPY_DISTRIBUTIONS[owner], int(last != "rvs")
        distribution = _freeze_distribution(signature, call.with_arguments(*call.args[point_count:]))
        parameter_count = len(signature.parameters) + _takes_extra_location(signature)
        arguments = call.args[:1] if point_count else call.args[parameter_count:]
        return _call_frozen_method(call.with_arguments(distribution, *arguments))
    if last == "rvs":
        return _draw_without_signature(
            call, resolve_seeding(interpreter, call.get_argument(None, "random_state")), owner
        )
    return None


def _takes_extra_location(signature: Signature) -> bool:
    """Return whether scipy accepts a `loc` after the parameters of `signature`."""
    return signature in (SCIPY_DISTRIBUTIONS["randint"], SCIPY_DISTRIBUTIONS["bernoulli"])


def _freeze_distribution(signature: Signature, call: Call) -> LibraryObject:
    parameters = bind_parameters(signature, call)
    shift = call.get_node(len(parameters), "loc", default=ZERO) if _takes_extra_location(signature) else ZERO
    return LibraryObject("distribution", signature=signature, parameters=parameters, shift=shift)


@register_stub("distribution", "*")
def _call_frozen_method(call: Call) -> Node | None:
    slots, method_call = call.receiver.slots, call.with_arguments(*call.args[1:])
    signature, parameters, shift = slots["signature"], slots["parameters"], slots["shift"]
    if shift is ZERO:
        return _call_distribution_method(signature, parameters, method_call)
    if call.name == "rvs":
        draw = _call_distribution_method(signature, parameters, method_call)
        return draw and tables.broadcast_operation(Op.ADD, draw, shift)
    if call.name not in ("pmf", "logpmf"):
        return None
    point = tables.broadcast_operation(Op.SUB, method_call.get_node(0, "k"), shift)
    return _call_distribution_method(signature, parameters, call.with_arguments(point))


def _call_distribution_method(signature: Signature, parameters: list[Node], call: Call) -> Node | None:
    interpreter, name = call.interpreter, call.name
    if name in ("rvs", "sample", "rsample"):
        return emit_draw(
            interpreter,
            signature,
            parameters,
            resolve_seeding(interpreter, call.get_argument(1, "random_state", "rng")),
            call.get_node(0, "size", "shape", "sample_shape"),
        )
    value = call.get_node(0, "x", "k", "q", "value")
    if name in ("logpdf", "logpmf", "log_prob", "pdf", "pmf", "prob"):
        if "cov" in signature.parameters and any(part.op is Op.TABLE for part in (value, *parameters)):
            joint = build_call(
                "density",
                *(
                    strip_row_selection(cell)
                    for part in (value, *parameters)
                    for cell in tables.flatten_columns(part)
                ),
            )
            return joint if name.startswith("log") else build_operation(Op.EXP, joint)
        density = tables.broadcast_function(
            lambda *cells: build_density(signature, *cells), value, *parameters
        )
        for cell in tables.flatten_columns(density):
            interpreter.emit(Density, strip_row_selection(cell))
        return density if name.startswith("log") else tables.broadcast_operation(Op.EXP, density)
    if signature is SCIPY_DISTRIBUTIONS["norm"] and name in ("cdf", "sf", "logcdf", "logsf"):
        standard = tables.broadcast_operation(
            Op.DIV, tables.broadcast_operation(Op.SUB, value, parameters[0]), parameters[1]
        )
        mass = tables.broadcast_operation(
            Op.NDTR, tables.broadcast_operation(Op.NEG, standard) if name.endswith("sf") else standard
        )
        return tables.map_columns(mass, arithmetic.build_log) if name.startswith("log") else mass
    if signature is SCIPY_DISTRIBUTIONS["norm"] and name in ("ppf", "inv_cdf"):
        return tables.broadcast_operation(
            Op.ADD,
            parameters[0],
            tables.broadcast_operation(Op.MUL, parameters[1], tables.broadcast_operation(Op.NDTRI, value)),
        )
    return tables.broadcast_function(
        lambda *cells: build_elementwise_call((signature.family.name, name), *cells), value, *parameters
    )


def _draw_by_name(signatures: Mapping[str, Signature], call: Call, seeding: Seeding | None) -> Value | None:
    if call.name in ("choice", "choices") or (call.name == "sample" and signatures is STDLIB_DRAWS):
        return _draw_choice(call, seeding)
    if call.name in ("permutation", "permuted"):
        return _permute_values(call, seeding)
    if call.name == "shuffle" and _is_sample_of_values(call.first_node):
        indexing.replace_content(call.interpreter, call.first_argument, _permute_values(call, seeding))
        return NONE
    if call.name == "randrange" and call.get_node(2, "step", default=ONE) is not ONE:
        return _draw_without_signature(call, seeding, call.name)
    if call.name not in signatures:
        return (
            _draw_without_signature(call, seeding, call.name)
            if call.name in _DRAWS_WITHOUT_SIGNATURE
            else None
        )
    signature = signatures[call.name]
    parameters = bind_parameters(signature, call)
    if (
        signature.family.name == "uniform integer"
        and call.get_node(1, "high", "stop", "b", "*", "**") is NONE
    ):
        parameters = [ZERO, parameters[0]]
    if signature.family.name == "uniform integer" and call.get_constant(4, "endpoint"):
        parameters[1] = build_operation(Op.ADD, parameters[1], ONE)
    size = call.get_node(len(parameters), "size", *{"shape"} - signature.parameters.keys())
    if call.name in _DRAWS_WITH_SHAPE_ARGUMENTS and len(call.args) > 1:
        size = call.interpreter.to_node(build_sequence(call.args))
    elif call.name.endswith("_like"):
        size = shapes.compute_length(size)
    output = call.get_argument(None, "out")
    if output is None or output is NONE:
        return emit_draw(call.interpreter, signature, parameters, seeding, size)
    size = shapes.compute_length(call.interpreter.to_node(output))
    indexing.replace_content(
        call.interpreter, output, emit_draw(call.interpreter, signature, parameters, seeding, size)
    )
    return output


def _is_sample_of_values(content: Node) -> bool:
    """Return whether `content` is one column of residuals or observed values, and not a table."""
    is_column = (
        content.op is not Op.TABLE
        and not tables.is_loaded_frame(content)
        and not tables.is_column_block(content)
    )
    is_index = strip_row_selection(content).op is Op.POSITIONS
    is_observed_column = (
        graph.get_row_mask(content).has_missing_mask and strip_row_selection(content).op is not Op.INPUT
    )
    return is_column and not is_index and (content.has_fit or is_observed_column)


def _permute_values(call: Call, seeding: Seeding | None) -> Node:
    """Return the first argument in random order. Reordering whole records changes no value."""
    content = call.first_node
    if content.op in (Op.CONSTANT, Op.SIZE):
        return build_positions(TRUE)
    if not _is_sample_of_values(content):
        return content
    indices = emit_draw(
        call.interpreter,
        None,
        [build_positions(TRUE), NONE],
        seeding,
        shapes.compute_length(content),
        "choice",
    )
    return strip_row_selection(_take_rows(content, indices))


def _draw_without_signature(call: Call, seeding: Seeding | None, kind: str) -> Node:
    arguments = [
        call.interpreter.to_node(value)
        for value in (*call.args, *call.keywords.values())
        if not isinstance(value, LibraryObject)
    ]
    if kind in ("multinomial", "categorical") and arguments:
        weights = call.get_node(
            None, "pvals", "p", "logits", default=arguments[min(len(arguments) - 1, arguments[0] is ONE)]
        )
        return emit_draw(call.interpreter, None, [NONE, weights], seeding, kind="choice")
    return emit_draw(call.interpreter, None, arguments, seeding, kind=kind)


def _get_choices_weights(call: Call) -> Node:
    """Return the weights of `random.choices`, which may be given as their cumulative sums."""
    cumulative = call.get_node(None, "cum_weights")
    if cumulative is NONE:
        return call.get_node(1, "weights")
    if not tables.is_closed(cumulative):
        return build_call("numpy.diff", cumulative)
    differences = (build_operation(Op.SUB, high, low) for low, high in pairwise([ZERO, *cumulative.args]))
    return tables.build_positional_table("vector", differences)


def _draw_choice(call: Call, seeding: Seeding | None) -> Value:
    arguments = call.get_argument(0, "a", "population", "seq") or NONE
    weights = _get_choices_weights(call) if call.name == "choices" else call.get_node(3, "p")
    size = call.get_node(None, "k") if call.name == "choices" else call.get_node(1, "size", "k")
    if (
        isinstance(arguments, Sequence)
        and arguments.known_values is None
        and size not in (NONE, ONE)
        and weights is NONE
    ):
        indices = emit_draw(call.interpreter, None, [build_positions(TRUE), NONE], seeding, size, "choice")
        return Sequence(
            tuple(
                replace(entry, value=box_value(_take_rows(call.interpreter.to_node(entry.value), indices)))
                for entry in arguments.elements
            )
        )
    entries = (
        iteration.get_iteration(call.interpreter, arguments).known
        if isinstance(arguments, Sequence | LibraryObject)
        else None
    )
    options = (
        call.interpreter.to_node(arguments)
        if entries is None
        else tables.build_positional_table(
            "vector", [call.interpreter.to_node(entry.value) for entry in entries]
        )
    )
    if (
        entries
        and size in (NONE, ONE)
        and (selected := _select_between_values(call, seeding, options, weights))
    ):
        return build_sequence([selected]) if call.name == "choices" else selected
    if entries and weights is NONE and any(entry.guard is not TRUE for entry in entries):
        weights = tables.build_positional_table("vector", [entry.guard for entry in entries])
    if strip_row_selection(options).op is Op.POSITIONS:
        options = build_row_selection(
            strip_row_selection(options),
            build_and(graph.get_row_mask(options), strip_row_selection(options).args[0]),
        )
    result = emit_draw(call.interpreter, None, [options, weights], seeding, size, "choice")
    if strip_row_selection(options).op is not Op.POSITIONS:
        result = strip_row_selection(result)
    return build_sequence([result]) if call.name == "choices" and size in (NONE, ONE) else result


def _select_between_values(call: Call, seeding: Seeding | None, options: Node, weights: Node) -> Node | None:
    """Model a weighted choice between two computed values as a Bernoulli test, as in an acceptance step."""
    if not all(tables.is_closed(table) and len(table.args) == 2 for table in (options, weights)):
        return None
    if any(option.op is Op.CONSTANT for option in options.args):
        return None
    index = int(weights.args[0].op is Op.SUB and weights.args[0].args[1] is weights.args[1])
    probability, complement = weights.args[index], weights.args[1 - index]
    if complement.op is not Op.SUB or complement.args[1] is not probability:
        probability = build_operation(Op.DIV, probability, build_operation(Op.ADD, probability, complement))
    draw = emit_draw(call.interpreter, BERNOULLI, [probability], seeding, NONE)
    condition = call.interpreter.to_condition(draw)
    return call.interpreter.build_selection(condition, options.args[index], options.args[1 - index])


def _call_jax_random(call: Call) -> Value | None:
    if call.name in ("PRNGKey", "key", "split", "fold_in"):
        return build_input()
    rest = call.with_arguments(*call.args[1:])
    if call.name in ("normal", "uniform", "exponential", "cauchy", "laplace"):
        # The shape comes first here.
        signature = JAX_DRAWS[call.name]
        return emit_draw(
            call.interpreter,
            signature,
            bind_parameters(signature, call.with_arguments()),
            None,
            rest.get_node(0, "shape"),
        )
    return _draw_by_name(JAX_DRAWS, rest, None)


@register_stub("generator", "*")
@register_stub("stdlib generator", "*")
def _call_generator_method(call: Call) -> Value | None:
    if call.name == "spawn":
        child = LibraryObject("generator", seeding=call.receiver.slots["seeding"])
        return LibraryObject("iteration", iteration=iteration.Iteration(symbolic=lambda _: Element(child)))
    if call.name == "generate_state":
        return build_call("generate_state", build_input(), call.get_node(1, "n_words"))
    if call.name == "seed":
        call.interpreter.heap.write(
            call.receiver, "seeding", resolve_seeding(call.interpreter, call.get_argument(1) or build_input())
        )
        return NONE
    signatures = NUMPY_DRAWS if call.receiver.kind == "generator" else STDLIB_DRAWS
    return _draw_by_name(signatures, call.with_arguments(*call.args[1:]), call.receiver.slots["seeding"])


def call_unknown_generator(call: Call) -> Value | None:
    """Handle a method that only generators and distributions have, on an object of unknown type."""
    if call.first_node.op not in (Op.INPUT, Op.ITEM, Op.CALL, Op.OPAQUE, Op.CARRIED):
        return None
    if call.name in ("rvs", "rsample"):
        return _draw_without_signature(call, None, "unknown")
    if call.name == "sample":
        return (
            None
            if {"frac", "n", "replace"} & call.keywords.keys()
            else _draw_without_signature(call, None, "unknown")
        )
    numpy_only = call.name in NUMPY_DRAWS or call.name not in STDLIB_DRAWS
    return _draw_by_name(
        NUMPY_DRAWS if numpy_only else STDLIB_DRAWS, call.with_arguments(*call.args[1:]), None
    )


@register_stub("method", "sample")
@register_function("resample")
def _resample_rows(call: Call) -> Value:
    with_replacement = (
        call.get_node(None, "replace", default=build_constant(call.name == "resample")) is not FALSE
    )
    keeps_row_count = (
        graph.get_numeric_constant(call.get_node(None, "frac", default=ONE)) == 1
        and not {"n", "n_samples"} & call.keywords.keys()
    )
    if (
        not with_replacement
        and keeps_row_count
        and len(call.args) == 1
        and not _is_sample_of_values(call.first_node)
    ):
        # Only the order of the records changes.
        return call.first_node
    seeding = resolve_seeding(call.interpreter, call.get_argument(None, "random_state"))
    indices = emit_draw(call.interpreter, None, [build_positions(TRUE), NONE], seeding, ONE, "choice")
    parts = [
        _take_rows(call.interpreter.to_node(part), indices)
        for part in (call.args if call.name == "resample" else call.args[:1])
    ]
    return parts[0] if len(parts) == 1 else build_sequence(parts)


def _take_rows(content: Node, indices: Node) -> Node:
    return tables.map_columns(
        content, lambda cell: cell if cell.op is Op.CONSTANT else tables.build_item(cell, indices)
    )


@register_stub("method", "uniform_ normal_")
def _fill_tensor_with_draws(call: Call) -> Node:
    signature = (
        UNIT_UNIFORM if call.name == "uniform_" and len(call.args) == 1 else NUMPY_DRAWS[call.name[:-1]]
    )
    return emit_draw(
        call.interpreter,
        signature,
        bind_parameters(signature, call, 1),
        None,
        shapes.compute_length(call.first_node),
    )


@register_function("PCG64 MT19937 Philox SFC64 SeedSequence")
def _create_bit_generator(call: Call) -> Value:
    return _create_generator(call, "generator")


@register_function("argmax")
def _get_drawn_level(call: Call) -> Node | None:
    """Return the index of the nonzero entry of a multinomial draw."""
    return (
        call.first_node
        if isinstance(draw := strip_row_selection(call.first_node), DrawNode) and draw.event.kind == "choice"
        else None
    )


def select_random_element(interpreter: Interpreter, options: Sequence, index: Node) -> Value:
    """Return `options[index]` for a list of variable length. It is known only if `index` is uniform over the
    list.
    """
    length = interpreter.call(ExternalName("builtins.len"), [options])
    signature = index.event.signature if isinstance(index, DrawNode) else None
    is_uniform = signature is NUMPY_DRAWS["integers"] or signature is STDLIB_DRAWS["randrange"]
    if is_uniform and index.args == (ZERO, length):
        return _draw_choice(Call(interpreter, "choice", [options], {}), index.narrow(DrawNode).event.seeding)
    return build_opaque(index, interpreter.to_node(options))
