"""Repeats the analysis with a journal, to find the user's expressions for the values of a fault."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, cached_property
from typing import TYPE_CHECKING

import libcst as cst

from auditor.findings import Edit
from auditor.fixes.scope import StatementScope, find_read_names
from auditor.ir import graph
from auditor.ir.context import get_context
from auditor.ir.events import Site
from auditor.ir.nodes import Node
from auditor.ir.operations import Op
from auditor.model.detector import Detector
from auditor.model.fault import Fault
from auditor.model.journal import Observation, analyze_with_journal
from auditor.model.program import Program
from auditor.model.proposals import UnknownProposalError
from auditor.source.syntax import PARSE_ERRORS, iterate_children, walk_syntax

if TYPE_CHECKING:
    from auditor.interpreter.interpreter import LibraryStubs
    from auditor.source.module import SourceModule

Patch = tuple[Edit, ...]

_NESTED_SCOPES = (cst.Lambda, cst.BaseComp)
_TENSOR_LIBRARIES = ("torch", "jax", "tensorflow")


def build_unanimous_patch(
    program: Program, fault: Fault, build_patch: Callable[[Replay, Fault], Patch]
) -> Patch:
    """Return the patch from `build_patch`, if `fault` is certain and all its occurrences agree."""
    if not fault.is_certain:
        return ()
    last_event = program.events[-1]
    module = (last_event.context.calls[0] if last_event.context.calls else last_event.site).module
    runs = get_context().compute_once(_replay_module, module, program.stubs, program.detectors)
    programs = [item for item, _ in runs]
    occurrences = [
        (Replay(replayed, programs, journal), replayed_fault)
        for replayed, journal in runs
        if _get_event_statements(replayed) == _get_event_statements(program)
        for replayed_fault in replayed.faults(fault.kind)
        if (replayed_fault.site, replayed_fault.subject, replayed_fault.detail)
        == (fault.site, fault.subject, fault.detail)
    ]
    try:
        patches = {build_patch(*item) for item in occurrences}
    except (LookupError, ArithmeticError, UnknownProposalError, *PARSE_ERRORS):
        # If code cannot be located, evaluated or rewritten, the finding is reported without a patch.
        return ()
    return patches.pop() if len(patches) == 1 else ()


def _get_event_statements(program: Program) -> set[cst.CSTNode]:
    """Return the statements of the events, which identify an entry point without running any rule."""
    return {event.site.statement for event in program.events}


def _replay_module(
    module: SourceModule, stubs: LibraryStubs, detectors: tuple[Detector, ...]
) -> list[tuple[Program, list[Observation]]]:
    return list(analyze_with_journal(module, stubs, detectors))


def rewrite_code(module: SourceModule, syntax: cst.CSTNode, changes: Mapping[cst.CSTNode, str]) -> str:
    """Return the code of `syntax`, with each expression in `changes` replaced."""

    class Replacer(cst.CSTTransformer):
        def on_leave(self, original_node: cst.CSTNode, updated_node: cst.CSTNode) -> cst.CSTNode:  # type: ignore[override]
            return cst.parse_expression(changes[original_node]) if original_node in changes else updated_node

    changed = syntax.visit(Replacer())
    assert isinstance(changed, cst.CSTNode)
    return module.get_code(changed)


class Replay:
    def __init__(self, program: Program, programs: list[Program], journal: list[Observation]) -> None:
        self.program, self.programs = program, programs
        self.journal = journal
        self._get_cached_scope = cache(StatementScope)

    def get_scope(self, site: Site) -> StatementScope:
        ancestors = site.module.iterate_ancestors(site.statement)
        return self._get_cached_scope(
            site.module,
            next((ancestor for ancestor in ancestors if isinstance(ancestor, cst.FunctionDef)), None),
        )

    def get_module_scope(self, site: Site) -> StatementScope:
        return self._get_cached_scope(site.module, None)

    def is_in_statement_scope(self, site: Site) -> bool:
        """Return whether the expression at `site` is outside any lambda or comprehension of its statement."""
        for ancestor in site.module.iterate_ancestors(site.syntax):
            if ancestor is site.statement or site.syntax is site.statement:
                return site.statement in self.get_scope(site)
            if isinstance(ancestor, _NESTED_SCOPES):
                break
        return False

    @cached_property
    def _observations_by_value(self) -> dict[Node, list[Observation]]:
        results: dict[Node, list[Observation]] = {}
        for observation in self.journal:
            results.setdefault(observation.value, []).append(observation)
        return results

    def find_observations(self, value: Node, calls: tuple[Site, ...]) -> list[Observation]:
        return [
            observation
            for observation in self._observations_by_value.get(value, [])
            if observation.context.calls == calls and self.is_in_statement_scope(observation.site)
        ]

    def find_subexpressions(self, expression: Observation) -> dict[cst.CSTNode, Observation]:
        """Return the observations of the subexpressions of `expression`, by syntax node."""
        results: dict[cst.CSTNode, Observation] = {}
        for observation in reversed(self.journal[: self.journal.index(expression) + 1]):
            if observation.context.calls == expression.context.calls:
                if observation.site.statement is not expression.site.statement:
                    break
                results.setdefault(observation.site.syntax, observation)
        return results

    def resolve_library_name(self, site: Site, qualified_name: str) -> str | None:
        """Return the code that refers to `qualified_name` at `site`, or `None` if it is not imported."""
        scope, module_scope = self.get_scope(site), self.get_module_scope(site)
        local_imports = [
            (name, local)
            for name, local in scope.list_imports()
            if scope.dominates(scope.find_bindings(local.partition(".")[0])[0], site.statement)
        ]
        module_imports = [
            (name, local)
            for name, local in module_scope.list_imports()
            if not scope.is_local(local.partition(".")[0])
        ]
        if any(name.partition(".")[0] in _TENSOR_LIBRARIES for name, _ in (*local_imports, *module_imports)):
            return None
        return next(
            (
                local + qualified_name.removeprefix(name)
                for name, local in (*local_imports, *module_imports)
                if f"{qualified_name}.".startswith(f"{name}.")
            ),
            None,
        )


class InsertionPoint:
    """A position between two statements, in one call, at which code is to be inserted."""

    def __init__(self, replay: Replay, site: Site, calls: tuple[Site, ...], *, after: bool) -> None:
        self.replay, self.site, self.calls = replay, site, calls
        self.scope = replay.get_scope(site)
        self.position = (self.scope.get_position_after if after else self.scope.get_position_before)(
            site.statement
        )

    def find_lvalue(self, value: Node, rows: Node) -> str | None:
        """Return the shortest name, attribute or subscript that holds these `rows` of `value` here."""
        observations = self.replay.find_observations(value, self.calls)
        matching = [
            observation
            for observation in observations
            if graph.get_row_mask(observation.selected_value) is rows
        ]
        # A new draw has only the rows for which it is used.
        if (
            not matching
            and value.op is not Op.CARRIED
            and value.has_draw
            and all(observation.selected_value is value for observation in observations)
        ):
            matching = observations
        return min(self._list_lvalues(matching), key=len, default=None)

    def _list_lvalues(self, observations: list[Observation]) -> Iterator[str]:
        for observation in observations:
            if observation.is_lookup and self.has_same_value(
                observation.site.syntax, observation.site.statement
            ):
                yield observation.site.code
            if observation.target and self.has_same_value(
                observation.target, observation.site.statement, after=True
            ):
                yield observation.site.module.get_code(observation.target)

    def has_same_value(self, syntax: cst.CSTNode, statement: cst.CSTNode, *, after: bool = False) -> bool:
        """Return whether `syntax` has the same value here as at `statement`."""
        scope, own_statement = self.scope, self.site.statement
        if statement not in scope:
            return False
        other_position = (scope.get_position_after if after else scope.get_position_before)(statement)
        is_reached = (
            scope.dominates(statement, own_statement) if other_position <= self.position else not after
        )
        return is_reached and scope.is_unchanged(find_read_names(syntax), other_position, self.position)

    def rewrite_expression(
        self,
        expression: Observation,
        syntax: cst.CSTNode,
        old: Node,
        new: str,
        depends_on_old: Callable[[Node], bool],
    ) -> str | None:
        """Return `syntax`, a part of `expression`, as code that is valid here and reads `new` in place of
        `old`.
        """
        parts = self.replay.find_subexpressions(expression)
        changes: dict[cst.CSTNode, str] = {}

        def rewrite_node(node: cst.CSTNode) -> bool:
            """Whether everything under the node that follows the old value has been dealt with."""
            observed = parts.get(node)
            if observed and observed.value is old:
                changes[node] = new
                return True
            if not observed or not depends_on_old(observed.value):
                if not any(part in parts and depends_on_old(parts[part].value) for part in walk_syntax(node)):
                    return self.has_same_value(node, expression.site.statement)
                return all(map(rewrite_node, _get_operands(node)))
            if not isinstance(node, cst.Name):
                count = len(changes)
                return all(map(rewrite_node, _get_operands(node))) and len(changes) > count
            stores = [
                observation
                for observation in self.replay.find_observations(observed.value, self.calls)
                if observation.target and not observation.is_lookup and observation.order < observed.order
            ]
            inner = (
                self.rewrite_expression(stores[-1], stores[-1].site.syntax, old, new, depends_on_old)
                if stores
                else None
            )
            changes[node] = f"({inner})"
            return inner is not None

        return rewrite_code(expression.site.module, syntax, changes) if rewrite_node(syntax) else None


def _get_operands(node: cst.CSTNode) -> list[cst.CSTNode]:
    return [node.value] if isinstance(node, cst.Arg | cst.Attribute) else list(iterate_children(node))
