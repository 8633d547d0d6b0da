"""Fixes a stale derived value by repeating its definition after the write to its source."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, pairwise

import libcst as cst

from auditor.findings import Edit, Span
from auditor.fixes.replay import Patch, Replay, build_unanimous_patch, rewrite_code
from auditor.fixes.scope import StatementScope, find_read_names, find_targets, get_base
from auditor.ir import graph, tables
from auditor.ir.events import Draw, Fit, Selection, Site
from auditor.ir.nodes import Node
from auditor.ir.operations import BARRIERS, Op
from auditor.model.definitions import DefinitionAnalysis
from auditor.model.fault import Fault
from auditor.model.journal import Observation, is_lvalue
from auditor.model.program import Program
from auditor.source.syntax import walk_syntax


def build_refresh_patch(program: Program, fault: Fault) -> Patch:
    """Return the edits that recompute the stale derived value of `fault`, or none."""
    if any(
        len(occurrence.values) < 3 for occurrence in (fault, *fault.duplicates)
    ):  # A fit has no definition to repeat.
        return ()
    return build_unanimous_patch(program, fault, _refresh_after_all_writes)


def _refresh_after_all_writes(replay: Replay, fault: Fault) -> Patch:
    """Combine the patches for all writes with respect to which one read is stale."""
    first_reads: dict[tuple[Node, ...], Fault] = {}
    for item in (fault, *fault.duplicates):
        first_reads.setdefault(item.values, item)
    patches = [_RefreshBuilder(replay, item).build_patch() for item in first_reads.values()]
    lines: dict[Span, dict[str, None]] = {}
    for edit in chain.from_iterable(patches) if all(patches) else ():
        # Deduplicate by statement, since two patches may repeat one definition.
        parsed = cst.parse_module(edit.code)
        codes = (parsed.code_for_node(item).rstrip("\n") for item in parsed.body)
        lines.setdefault(edit.span, {}).update(dict.fromkeys(codes))
    return tuple(Edit(span, "insert-after", "\n".join(code)) for span, code in lines.items())


@dataclass(frozen=True)
class _Write:
    """An assignment to the source."""

    site: Site
    calls: tuple[Site, ...]
    base: str


class _RefreshBuilder:
    def __init__(self, replay: Replay, fault: Fault) -> None:
        self.replay, self.variables = replay, replay.program.variables
        self.variable, self.derived, self.choice = fault.values
        self._read_calls = fault.calls
        self._is_restored = fault.kind == "derived-not-restored"
        self._definitions = DefinitionAnalysis(self.variables)

    def build_patch(self) -> Patch:
        stores = list(self._find_definitions())
        patches = (
            tuple(
                Edit(write.site.span, "insert-after", code)
                for write in writes
                if (code := self._repeat_definitions(stores, write))
            )
            for writes in self._find_writes()
        )
        return self._fix_refresh_order(stores) or next(filter(None, patches), ())

    def _fix_refresh_order(self, stores: list[Observation]) -> Patch:
        """If a value is recomputed just before one of its inputs, recompute it again after that input."""
        for early, late in pairwise(stores):
            assert early.target and late.target
            scope, module = self.replay.get_scope(early.site), early.site.module
            inputs = {module.get_code(part) for part in walk_syntax(early.site.syntax) if is_lvalue(part)}
            adjacent = (
                early.context == late.context
                and late.site.statement in scope
                and scope.find_previous_statement(late.site.statement) is early.site.statement
            )
            if (
                adjacent
                and module.get_code(late.target) in inputs
                and module.get_code(early.target) not in inputs
            ):
                return (
                    Edit(
                        late.site.span, "insert-after", f"{module.get_code(early.target)} = {early.site.code}"
                    ),
                )
        return ()

    def _find_writes(self) -> Iterator[list[_Write]]:
        """Yield the assignments that made the write, for each depth of its call stack, in order of
        preference.
        """
        selections = (item for item in self.replay.program.events if isinstance(item, Selection))
        event = next((item for item in selections if item.choice is self.choice), None)
        path = (*event.context.calls, event.site) if event else ()
        # A statement that is inserted after a call is too late for a read inside that call.
        common_depth = next(
            (index for index, call in enumerate(path) if self._read_calls[index : index + 1] != (call,)), 0
        )
        for depth in (*range(common_depth, len(path)), *range(common_depth)):
            site = path[depth]
            statements = [site.statement]
            # A selection by a branch is located at the branch, not at the assignments inside it.
            if isinstance(site.statement, cst.BaseCompoundStatement):
                statements = [
                    item.site.statement
                    for item in self.replay.journal
                    if item.context.calls == path[:depth]
                    and item.target
                    and self._is_written(item.value)
                    and item.site.module is site.module
                    and site.statement in site.module.iterate_ancestors(item.site.statement)
                ]
            yield [
                _Write(Site(site.module, item, item), path[:depth], get_base(find_targets(item)[0]))
                for item in dict.fromkeys(statements)
                if isinstance(item, cst.Assign) and len(find_targets(item)) == 1
            ]

    def _is_written(self, value: Node) -> bool:
        if self.variables.of(value) is not self.variable:
            return False
        return self.variables.is_version(value) or not self._is_restored

    def _find_definitions(self) -> Iterator[Observation]:
        """Yield the assignments that computed the stale value, or a part of it, from the source."""
        variables = self.variables
        parts = graph.walk_nodes([self.derived], lambda node: bool(variables.of(node)) or node.op in BARRIERS)
        stale = {self._definitions.get_definition(part) for part in parts if self._is_derived(part)}
        for observation in self.replay.journal:
            columns = (
                [graph.strip_row_selection(column) for column in tables.flatten_columns(observation.value)]
                if observation.target and not observation.is_lookup
                else []
            )
            contains_stale_value = any(
                self._is_derived(column) and self._definitions.get_definition(column) in stale
                for column in columns
            )
            # A design matrix is also stale if it contains an old copy of the source.
            copies_source = observation.value.op is Op.TABLE and self.derived in columns
            if (
                (contains_stale_value or copies_source)
                and self.replay.is_in_statement_scope(observation.site)
                and self._is_repeatable(observation)
            ):
                yield observation

    def _is_derived(self, value: Node) -> bool:
        return not self.variables.of(value) and self.variable in self.variables.sources(value)

    def _is_repeatable(self, store: Observation) -> bool:
        """Return whether `store` can run again: it makes no draw or fit, and modifies no input."""
        assert store.target
        parts = self.replay.find_subexpressions(store)
        start = min(observation.order for observation in parts.values())
        if any(
            isinstance(event, Draw | Fit) and start < event.order < store.order
            for event in self.replay.program.events
        ):
            return False
        target = store.site.module.get_code(store.target)
        self_reads = [
            observation
            for syntax, observation in parts.items()
            if observation.is_lookup and observation.site.code == target and syntax is not store.target
        ]
        if self_reads:
            return self._adds_columns(self_reads[0], store)
        # A copy of the whole data is no derived value.
        inputs = [
            observation.value
            for observation in parts.values()
            if observation.is_lookup and observation.value.op is Op.TABLE
        ]
        keys = tables.get_columns(store.value).keys() if tables.get_kind(store.value) == "frame" else set()
        return not any(table is store.value or tables.get_columns(table).keys() <= keys for table in inputs)

    def _adds_columns(self, table: Observation, store: Observation) -> bool:
        """Return whether `frame = f(frame)` only sets derived columns, and is idempotent."""
        before, after = tables.get_columns(table.value), tables.get_columns(store.value)
        added = [graph.strip_row_selection(column) for key, column in after.items() if key not in before]
        during = [
            observation
            for observation in self.replay.journal
            if table.order <= observation.order <= store.order
        ]
        followed = {call.syntax for observation in during for call in observation.context.calls}
        # Joining and stacking would add them a second time.
        steps = (
            getattr(observation.site.syntax.func, "attr", None)
            for observation in during
            if isinstance(observation.site.syntax, cst.Call)
            and observation.value.op is Op.TABLE
            and observation.site.syntax not in followed
        )
        return (
            any(map(self._is_derived, added))
            and all(after.get(key) is column for key, column in before.items())
            and all(step and step.value in ("assign", "copy") for step in steps)
        )

    def _repeat_definitions(self, stores: list[Observation], write: _Write) -> str:
        """Return the code of the definitions, valid after `write` and in dependency order."""
        changed = {write.base}
        codes: dict[tuple[str, str | None], dict[tuple[Node, ...], str]] = {}
        for store in stores:
            assert store.target
            replacements = self._retarget_table(store, write)
            if replacements is None:
                continue
            target, value = (
                rewrite_code(store.site.module, part, replacements)
                for part in (store.target, store.site.syntax)
            )
            assignment = cst.ensure_type(
                cst.parse_statement(f"{target} = {value}"), cst.SimpleStatementLine
            ).body[0]
            assert isinstance(assignment, cst.Assign)
            if changed.isdisjoint(find_read_names(assignment.value)) or not self._is_portable(
                store, write, replacements, changed
            ):
                continue
            versions = codes.setdefault(
                (get_base(assignment.targets[0].target), _get_written_column(store)), {}
            )
            definition = tuple(map(self._definitions.get_definition, tables.flatten_columns(store.value)))
            # Prefer the last definition before the write, which may be specific to the current record.
            if definition not in versions or store.order < self.choice.order:
                versions[definition] = f"{target} = {value}"
            changed.add(get_base(assignment.targets[0].target))
        # If one target has two different definitions, the fix is ambiguous.
        return (
            "\n".join(code for versions_of_target in codes.values() for code in versions_of_target.values())
            if all(len(versions_of_target) == 1 for versions_of_target in codes.values())
            else ""
        )

    def _retarget_table(self, store: Observation, write: _Write) -> dict[cst.CSTNode, str] | None:
        """Return the replacements that move a column's definition to the table that `write` modified."""
        assert store.target
        base = get_base(store.target)
        store_scope, write_scope = self.replay.get_scope(store.site), self.replay.get_scope(write.site)
        if not _get_written_column(store) or (
            base == write.base
            and (store_scope is write_scope or _are_sibling_methods(store_scope, write_scope))
        ):
            return {}
        written_columns = (
            graph.strip_row_selection(column)
            for observation in self._find_written_values(write)
            for column in tables.get_columns(observation.value).values()
        )
        if self._definitions.get_definition(store.value) not in map(
            self._definitions.get_definition, written_columns
        ):
            return None
        subscripts = [
            part
            for side in (store.target, store.site.syntax)
            for part in walk_syntax(side)
            if isinstance(part, cst.Subscript)
        ]
        owners = [
            part.value
            for part in subscripts
            if isinstance(part.value, cst.Name | cst.Attribute) and get_base(part.value) == base
        ]
        return dict.fromkeys(owners, write.base)

    def _find_written_values(self, write: _Write) -> Iterator[Observation]:
        """Yield the observations of the written variable in the statement of `write`."""
        for observation in self.replay.journal:
            if (
                observation.site.statement is write.site.statement
                and observation.context.calls == write.calls
            ):
                lvalue = observation.target or observation.site.syntax
                if isinstance(lvalue, cst.Name | cst.Attribute) and get_base(lvalue) == write.base:
                    yield observation

    def _is_portable(
        self, store: Observation, write: _Write, replacements: dict[cst.CSTNode, str], changed: set[str]
    ) -> bool:
        """Return whether the other names in `store` have the same values after `write`."""
        assert store.target
        replay, module = self.replay, store.site.module
        store_scope, write_scope = replay.get_scope(store.site), replay.get_scope(write.site)
        sides = [
            cst.parse_expression(f"({rewrite_code(module, part, replacements)})")
            for part in (store.target, store.site.syntax)
        ]
        written_names = {*changed, get_base(sides[0])}
        written_names |= {item.partition(".")[0] for item in written_names}
        other_names = {name for side in sides for name in find_read_names(side) if name not in written_names}
        if store_scope is write_scope:
            statement = store.site.statement
            are_bound = all(
                name in write_scope.parameters
                or any(
                    write_scope.dominates(item, write.site.statement)
                    for item in write_scope.find_bindings(name)
                )
                for name in other_names
                if write_scope.find_bindings(name)
            )
            return (
                store.context.calls == write.calls
                and are_bound
                and write_scope.is_unchanged(
                    other_names,
                    write_scope.get_position_after(statement),
                    write_scope.get_position_after(write.site.statement),
                )
            )
        module_scope = replay.get_module_scope(write.site)
        shared = not isinstance(store.target, cst.Name) and (
            bool(_get_written_column(store)) or _are_sibling_methods(store_scope, write_scope)
        )
        names = {name.partition(".")[0] for name in other_names} - written_names
        return (
            shared
            and module is write.site.module
            and all(
                len(module_scope.find_bindings(name)) <= 1
                and not any(scope.function and scope.is_local(name) for scope in (store_scope, write_scope))
                for name in names
            )
        )


def _are_sibling_methods(first: StatementScope, second: StatementScope) -> bool:
    """Whether two functions are methods of one class, with the same name for their object."""
    if not first.function or not second.function or first.module is not second.module:
        return False
    block = first.get_block(first.function)
    in_class = isinstance(next(first.module.iterate_ancestors(block), None), cst.ClassDef)
    return (
        in_class
        and block is second.get_block(second.function)
        and first.parameters[:1] == second.parameters[:1]
    )


def _get_written_column(store: Observation) -> str | None:
    """The column that an assignment writes, as in `frame["x"]`, `frame.loc[rows, "x"]` or `matrix[:, 2]`."""
    match store.target:
        case cst.Subscript(
            slice=[*_, cst.SubscriptElement(slice=cst.Index(value=cst.SimpleString() as key))]
        ):
            return key.raw_value
        case cst.Subscript(
            slice=[_, cst.SubscriptElement(slice=cst.Index(value=cst.Integer() | cst.Name() as index))]
        ):
            return str(index.value)
    return None
