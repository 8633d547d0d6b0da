"""Formats sums of terms, densities and draws."""

import re
from collections.abc import Iterable, Sequence

from auditor.catalog.signatures import Signature
from auditor.ir import graph, notation
from auditor.ir.builder import build_constant, build_node, reduce_terms
from auditor.ir.nodes import NONE, DensityNode, DrawNode, Node
from auditor.ir.notation import NameLookup
from auditor.ir.operations import Op
from auditor.model.algebra import Term

# Factors of 1, and a leading term of 0.
_NEUTRAL_ELEMENTS = re.compile(r"(?<![\w.^/])1·|·1(?![\w.^²³])|(?:^|(?<=\())0 \+ ")
# About four lines of a terminal. A longer formula is harder to read than the code that computes it.
_MAX_FORMULA_LENGTH = 300
# These parameter lists have a conventional order, so their names are omitted.
_POSITIONAL_PARAMETERS = {"loc scale", "mu sigma", "mean std", "low high", "a b", "mean sigma"}


class FullFormulaPrinter(notation.NotationPrinter):
    """Formats a formula without a depth limit, and names the parameters of densities."""

    def format_operand(self, node: Node, outer_precedence: int, depth: int) -> str:
        if not isinstance(node, DensityNode) or self._get_name(node):
            return super().format_operand(node, outer_precedence, 0)
        parameters = _format_parameters(node.signature, node.args[1:], self._get_name)
        arguments_text = " | ".join(filter(None, (self.format_operand(node.args[0], 0, 0), parameters)))
        return f"log {node.signature.family.name}({arguments_text})"


def format_formula(value: Node, get_name: NameLookup) -> str:
    """Return the formula of `value` or, above `_MAX_FORMULA_LENGTH` characters, the code that computes it."""
    text = _NEUTRAL_ELEMENTS.sub("", FullFormulaPrinter(get_name).format_operand(value, 0, 0)).replace(
        "+ −", "− "
    )
    if "…" not in text and len(text) <= _MAX_FORMULA_LENGTH:
        return text
    code = " ".join(value.site.code.split()) if value.site else ""
    return f"⟨{code if 0 < len(code) <= _MAX_FORMULA_LENGTH else 'too long to write out'}⟩"


def _format_parameters(signature: Signature, values: Sequence[Node], get_name: NameLookup) -> str:
    if " ".join(signature.parameters) in _POSITIONAL_PARAMETERS:
        return ", ".join(format_formula(value, get_name) for value in values)
    return ", ".join(
        f"{key}={format_formula(value, get_name)}"
        for (key, default), value in zip(signature.parameters.items(), values, strict=False)
        if default is None or graph.get_numeric_constant(value) != default
    )


def format_sum(terms: Iterable[Term], get_name: NameLookup) -> str:
    text = "".join(_format_signed_term(term, get_name) for term in terms)
    return text.removeprefix(" + ") if text.startswith(" + ") else f"−{text.removeprefix(' − ')}"


def _format_signed_term(term: Term, get_name: NameLookup) -> str:
    coefficient, numerator, denominator = _split_factors(term.weight, get_name)
    product = reduce_terms([*numerator, term.expression], Op.MUL)
    if abs(coefficient) != 1:
        product = build_node(Op.MUL, build_constant(abs(coefficient)), product)
    if denominator:
        product = build_node(Op.DIV, product, reduce_terms(denominator, Op.MUL))
    body = format_formula(product, get_name)
    if product.op in (Op.ADD, Op.SUB) and (coefficient < 0 or term.is_summed):
        body = f"({body})"
    return f" {'−' if coefficient < 0 else '+'} {'Σ ' * term.is_summed}{body}"


def _split_factors(weight: Node, get_name: NameLookup) -> tuple[float, list[Node], list[Node]]:
    """Split the product `weight` into a numeric coefficient, numerator factors and denominator factors."""
    if (number := graph.get_numeric_constant(weight)) is not None:
        return number, [], []
    if weight.op not in (Op.MUL, Op.DIV, Op.NEG) or get_name(weight):
        return 1, [weight], []
    number, numerator, denominator = _split_factors(weight.args[0], get_name)
    if weight.op is Op.NEG:
        return -number, numerator, denominator
    right_number, right_numerator, right_denominator = _split_factors(weight.args[1], get_name)
    if weight.op is Op.MUL:
        return number * right_number, numerator + right_numerator, denominator + right_denominator
    return (
        (number / right_number, numerator + right_denominator, denominator + right_numerator)
        if right_number
        else (1, [weight], [])
    )


def format_distribution(draw: DrawNode, get_name: NameLookup) -> str:
    signature = draw.event.signature
    if signature is None:
        parts = [format_formula(arg, get_name) for arg in draw.args if arg is not NONE]
        return f"{draw.event.kind}({', '.join(parts)})"
    standard = "1" if signature.family.name == "exponential" else "0, 1"
    return f"{signature.family.name}({_format_parameters(signature, draw.args, get_name) or standard})"


def format_proposal(value: Node, noise: list[DrawNode], subject: str, get_name: NameLookup) -> str:
    """Format `value` as a function of the draws in `noise`, followed by the distribution of each."""
    if value in noise:
        distribution = format_distribution(value, lambda part: None if part is value else get_name(part))
        return f"`{subject} ~ {distribution}`"
    used_draws = [draw for draw in noise if graph.depends_on(value, draw)]
    symbols = assign_noise_symbols(noise)

    def get_inner_name(part: Node) -> str | None:
        return symbols.get(part) or (None if part is value else get_name(part))

    distributions = "".join(
        f", `{symbols[draw]} ~ {format_distribution(draw, get_inner_name)}`" for draw in used_draws
    )
    return f"`{subject} = {format_formula(value, get_inner_name)}`{distributions}"


def assign_noise_symbols(noise: list[DrawNode]) -> dict[Node, str]:
    return {draw: "ε" if len(noise) == 1 else f"ε{index}" for index, draw in enumerate(noise, 1)}


def format_names(names: Iterable[str]) -> str:
    return ", ".join(f"`{get_name}`" for get_name in dict.fromkeys(names))
