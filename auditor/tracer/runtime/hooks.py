"""The object that instrumented code calls. It performs each operation, and tells the recorders of it."""

import functools
import itertools
import operator
import os
import sys
from collections.abc import Callable, Iterable, Sized
from types import FrameType, GeneratorType
from typing import Any

import numpy as np

from auditor.tracer.runtime import library_imputers, pools, sandbox
from auditor.tracer.runtime.callables import CallClassifier, Callee, CallKind
from auditor.tracer.runtime.dataset import Dataset
from auditor.tracer.runtime.decisions import DecisionRecorder
from auditor.tracer.runtime.discovery import DataLocator
from auditor.tracer.runtime.draws import DrawRecorder
from auditor.tracer.runtime.events import Draw, EventLog, Iteration, Optimization, StopExecution, Write
from auditor.tracer.runtime.instrumentation import Instrumenter
from auditor.tracer.runtime.loops import LoopController, LoopPlan
from auditor.tracer.runtime.probing import Prober
from auditor.tracer.runtime.reductions import PRODUCTS, REDUCTIONS, ReductionRecorder
from auditor.tracer.runtime.rows import RowTracker
from auditor.tracer.runtime.summary import SummaryRecorder
from auditor.tracer.runtime.tables import convert_to_floats, is_pandas, unwrap_indexer
from auditor.tracer.runtime.uniforms import RandomValue
from auditor.tracer.runtime.writes import WriteTracker

_OPERATORS: dict[str, Callable[..., Any]] = vars(operator)
_SCALAR_TYPES = frozenset({float, int, bool, str, np.float64, np.int64, np.bool, type(None)})
_FILLING_CALLS = frozenset(
    """
    where fillna mask nan_to_num combine_first ffill bfill interpolate filled select replace
    """.split()  # noqa: SIM905
)
_IN_PLACE_CALLS = frozenset({"copyto", "putmask", "place", "put", "update"})
_MASK_CALLS = frozenset({"isna", "isnull", "notna", "notnull", "isnan", "isfinite"})
_LOADING_PREFIXES = ("read_", "load", "genfromtxt", "merge", "join", "concat")
_ITERATING_CALLS = frozenset({"sum", "fsum", "fmean", "mean", "prod"})
_SELECTING_CALLS = frozenset({"searchsorted", "bisect", "bisect_left", "bisect_right", "argmax"})
_OPTIMIZERS = frozenset({"minimize", "least_squares", "root"})
# These packages evaluate formulas in the frame of their caller.
_FORMULA_PACKAGES = ("patsy", "statsmodels", "formulaic")
_FRAME_CALL = compile("__function(*__args, **__kwargs)", "<trace>", "eval")


class Hooks:
    def __init__(
        self,
        log: EventLog,
        instrumenter: Instrumenter,
        classifier: CallClassifier,
        locator: DataLocator,
        plan: LoopPlan,
        prober: Prober,
        work_limit: int,
    ) -> None:
        self.log, self.locator, self._prober, self._work_limit = log, locator, prober, work_limit
        self._classifier, self._project_files = classifier, instrumenter.code_by_filename
        self._values, self._rows = prober.values, RowTracker(None)
        self._decisions = DecisionRecorder(log, self._get_rows, prober, self._values)
        self._draws = DrawRecorder(log, self._get_rows, prober, self._values, self._decisions)
        self._reductions = ReductionRecorder(log, self._rows)
        self.loops = LoopController(log, plan, prober, instrumenter.sites, self._get_rows)
        self.writes: WriteTracker | None = None
        self.summary = SummaryRecorder()
        self.skipped_calls: set[str] = set()
        self.draw_sites: set[int] = set()
        # The number of events before the data entered.
        self.entry_time = 0
        # The location of each scalar comparison, the difference between its sides, and its result.
        self.comparisons: dict[Iteration | None, list[tuple[int, float, bool]]] = {}
        self._is_muted = False
        self._summarised_count = 0

    def _get_rows(self) -> RowTracker:
        return self._rows

    def _count_work(self) -> None:
        log = self.log
        log.work += 1
        if log.is_stopped or log.work > self._work_limit:
            log.is_stopped = True
            raise StopExecution

    def enter_data(self, dataset: Dataset) -> None:
        # The draws that simulated the data are data from now on.
        self._values.entries.clear()
        self._rows = RowTracker(dataset)
        self._reductions = ReductionRecorder(self.log, self._rows)
        self.writes = WriteTracker(dataset, self.log)
        self.loops.can_shorten, self.entry_time = True, len(self.log.events)

    def observe_value(
        self, site: int, value: Any, fill_operands: tuple[Any, ...] | None = None, *, adds_data: bool = False
    ) -> None:
        if self.writes:
            self.writes.observe_value(site, value, fill_operands)
        elif self.locator.observe_value(site, value, adds_data=adds_data) and self.locator.dataset:
            self.enter_data(self.locator.dataset)

    def _finish_operation(self, site: int, name: str, operands: tuple[Any, ...], result: Any) -> None:
        if self._values.entries:
            self._values.propagate(site, name, operands, result)
        if self.writes and not self.log.baseline and self._rows.current_row is None:
            events = self.log.events
            if any(type(event) is Write for event in events[self._summarised_count :]):
                self.summary.clear()
            self._summarised_count = len(events)
            self.summary.observe_operation(site, name, operands, result)

    def apply_operator(self, site: int, name: str, *operands: Any) -> Any:
        if self._is_muted:
            return _OPERATORS[name](*operands)
        self._count_work()
        if tape := self._prober.tape:
            key, operands = tape.record_operands(hash((self.log.context, site)), site, name, operands)
        result = _OPERATORS[name](*operands)
        if type(result) not in _SCALAR_TYPES or name == "matmul":
            if name == "matmul":
                result = self._reductions.observe_product(site, operands[0], operands[1], result)
            elif (
                name in ("add", "iadd")
                and self.writes
                and (isinstance(result, np.ndarray) or is_pandas(result))
            ):
                result = self._reductions.observe_coefficients(site, result)
            self.observe_value(site, result)
        if tape:
            tape.record_result(key, site, name, result)
        self._finish_operation(site, name, operands, result)
        return result

    def compare(self, site: int, name: str, left: Any, right: Any) -> Any:
        result = _OPERATORS[name](left, right)
        if self._is_muted:
            return result
        entries, location = self._values.entries, hash((self.log.context, site))
        if tape := self._prober.tape:
            tape.record_operands(location, site, name, (left, right))
        if any(type(entries.get(id(side), (0, 0))[1]) is RandomValue for side in (left, right)):
            return self._decisions.record_comparison(site, name, left, right, result)
        if self._prober.target:
            return self._prober.target.guards.get(location, result)
        if isinstance(left, float | int) and isinstance(right, float | int) and not self.log.baseline:
            self.comparisons.setdefault(self.log.iteration, []).append((location, left - right, bool(result)))
        return result

    def load_item(self, site: int, container: Any, index: Any, is_literal: bool) -> Any:
        result = container[self.loops.adjust_burn_in(container, index) if type(index) is slice else index]
        if self._is_muted:
            return result
        self.log.work += 1
        if self.writes is None:
            if type(result) not in _SCALAR_TYPES:
                self.observe_value(site, result)
        elif type(container) is dict:
            if (row := self.writes.get_record_row(container)) is not None:
                self._rows.current_row = row
        elif not is_literal:
            if type(container) is list and not self.writes.is_known_container(container):
                self._register_records(site, container)
            self._rows.observe_subscript(container, index, result)
        if meaning := self._values.get_entry(container):
            draw, loaded = meaning.draw if isinstance(meaning, RandomValue) else meaning, result
            is_predrawn = isinstance(draw, Draw) and not is_literal and self.log.iteration is not None
            if isinstance(meaning, RandomValue):
                self._values.propagate(site, "load", (container, index), result)
            if is_predrawn and isinstance(draw, Draw) and np.shape(container) == draw.shape:
                result = self._draws.load_predrawn(site, draw, container, index, loaded)
        if tape := self._prober.tape:
            tape.record_load(container, result)
        return result

    def _register_records(self, site: int, container: list[Any]) -> None:
        if container and type(container[0]) not in _SCALAR_TYPES:
            self.observe_value(site, container)

    def observe_list(self, site: int, value: list[Any]) -> list[Any]:
        if not self._is_muted:
            self.observe_value(site, value)
        return value

    def wrap_target(self, site: int, container: Any) -> Any:
        return container if self._is_muted else _StoreTarget(self, site, container)

    def store_value(
        self, site: int, container: Any, index: Any, value: Any, store: Callable[[], None]
    ) -> None:
        self._count_work()
        owner = unwrap_indexer(container)
        if tape := self._prober.tape:
            tape.record_operands(hash((self.log.context, site)), site, "store", (value,))
        if self.writes:
            self.writes.store_cells(site, owner, index, store)
        else:
            store()
            self.observe_value(site, owner, adds_data=_is_missing_marker(value))

    def iterate(self, site: int, iterable: Iterable[Any], conditions: Any) -> Iterable[Any]:
        if self._is_muted:
            return iterable
        if type(iterable) is list and not (self.writes and self.writes.is_known_container(iterable)):
            self.observe_value(site, iterable)
        if isinstance(iterable, sandbox.ProgressPlaceholder):
            iterable = iterable.iterable
        return self.loops.iterate(site, iterable, conditions, self._observe_item)

    def _observe_item(self, item: Any) -> None:
        if self.writes and (row := self.writes.get_record_row(item)) is not None:
            self._rows.current_row = row

    def iterate_forever(self, site: int) -> Iterable[Any]:
        return self.iterate(site, itertools.repeat(None), None)

    def is_loop_finished(self, site: int, condition: Any) -> bool:
        self._count_work()
        return not condition and not self.loops.is_probing

    def bind_decorator(self, site: int, decorator: Any) -> Callable[..., Any]:
        return functools.partial(self.call, site, decorator)

    def call(self, site: int, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._count_work()
        while type(function) is functools.partial and not any(
            item is functools.Placeholder for item in function.args
        ):
            function, args, kwargs = function.func, (*function.args, *args), function.keywords | kwargs
        callee = self._classifier.classify_callable(function)
        log = self.log
        if callee.kind is CallKind.PROJECT:
            context, log.context = log.context, hash((log.context, site))
            try:
                result = function(*args, **kwargs)
            finally:
                log.context = context
            if type(result) is list and not self._is_muted:
                self.observe_value(site, result)
            return result
        if callee.kind is CallKind.DRAW and not self._is_muted:
            self.draw_sites.add(site)
            result = self._draws.perform_draw(site, function, callee.name, args, kwargs)
            if tape := self._prober.tape:
                key, _ = tape.record_operands(
                    hash((log.context, site)), site, "draw", (*args, *kwargs.values())
                )
                tape.record_result(key, site, "draw", result)
            if (
                type(result) not in _SCALAR_TYPES
                and not self._rows.observe_labels(result)
                and not self.writes
            ):
                self.observe_value(site, result)
            return result
        if callee.kind is CallKind.POOL:
            call, iterate = functools.partial(self.call, site), lambda items: self.iterate(site, items, None)
            if replaced := pools.replace_pool_call(function, callee.name, args, kwargs, call, iterate):
                return replaced[0]
        if callee.kind is CallKind.SKIPPED or (
            callee.kind is CallKind.POOL and not sandbox.is_free_of_effects(callee.module, callee.name)
        ):
            self.skipped_calls.add(f"{callee.module.partition('.')[0]}.{callee.name}")
            return sandbox.replace_call(callee.name, args, kwargs)
        return self._call_library(site, function, callee, args, kwargs)

    def _call_library(
        self, site: int, function: Any, callee: Callee, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        name, owner = callee.name, getattr(function, "__self__", None)
        is_method = owner is not None and not isinstance(owner, type | type(sys))
        if name == "open" and (mode := sandbox.get_write_mode((owner, *args) if is_method else args, kwargs)):
            return open(os.devnull, mode)  # noqa: PTH123
        if any(map(callable, args)):
            args = tuple(self._guard_callback(site, item) for item in args)
        if self._is_muted:
            return self._invoke(site, function, callee, args, kwargs)
        if name in _ITERATING_CALLS and args and isinstance(args[0], GeneratorType):
            args = (list(args[0]), *args[1:])
        if name == "setattr":
            return self.store_value(site, args[0], args[1], args[2], lambda: function(*args))
        if name in ("zip", "enumerate") and args and isinstance(args[0], Sized):
            iterator = function(*args, **kwargs)
            self.loops.known_lengths = {id(iterator): len(args[0])}
            return iterator
        if name == "empty":
            function = np.zeros
        operands = (*[owner] * is_method, *args, *kwargs.values())
        if tape := self._prober.tape:
            self._prober.reading.append_count += name in ("append", "extend", "writerow")
            key, used = tape.record_operands(hash((self.log.context, site)), site, name, operands)
            args = used[is_method : is_method + len(args)]
        result = self._compute_result(site, function, callee, owner, args, kwargs, operands)
        if tape:
            tape.record_result(key, site, name, result)
        if type(result) not in _SCALAR_TYPES:
            adds_data = name.startswith(_LOADING_PREFIXES) or any(
                type(item) is float and item != item for item in operands
            )
            self._rows.observe_labels(result)
            self.observe_value(
                site, result, operands if name in _FILLING_CALLS else None, adds_data=adds_data
            )
        self._finish_operation(site, name, operands, result)
        return result

    def _compute_result(
        self,
        site: int,
        function: Any,
        callee: Callee,
        owner: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        operands: tuple[Any, ...],
    ) -> Any:
        name, writes = callee.name, self.writes

        def invoke() -> Any:
            return self._invoke(site, function, callee, args, kwargs)

        if name in library_imputers.METHODS and (imputer := library_imputers.find_imputer(owner)):
            args, kwargs = library_imputers.shorten_run(*imputer, name, args, kwargs)
            result = invoke()
            self._observe_imputer(site, *imputer, name, args, result)
            return result
        if writes and name in ("fit", "fit_regularized") and hasattr(owner, "__dict__"):
            return self._reductions.fit_estimator(site, owner, args, invoke, writes.find_filled_rows)
        if name in _OPTIMIZERS and args and callable(args[0]):
            return self._run_optimizer(
                site, invoke, args[0], args[2] if len(args) > 2 else kwargs.get("args", ())
            )
        if operands and (kwargs.get("inplace") or name in _IN_PLACE_CALLS):
            results: list[Any] = []
            self.store_value(site, operands[0], None, None, lambda: results.append(invoke()))
            return results[0]
        result = invoke()
        if name in _SELECTING_CALLS and len(operands) > (name != "argmax"):
            return self._decisions.record_selection(site, name, operands, result)
        if writes is None:
            return result
        if name in PRODUCTS and len(operands) > 1:
            return self._reductions.observe_product(site, operands[0], operands[1], result)
        if name in REDUCTIONS:
            return self._reductions.observe_call(site, name, operands, result)
        if name == "solve" and isinstance(result, np.ndarray):
            return self._reductions.observe_coefficients(site, result)
        if name in _MASK_CALLS and operands:
            writes.observe_mask(site, operands[0])
        return result

    def _observe_imputer(
        self, site: int, name: str, imputer: Any, method: str, args: tuple[Any, ...], result: Any
    ) -> None:
        if self.writes is None or self.locator.dataset is None:
            self.observe_value(site, imputer.data if name == "MICEData" else result)
            return
        output = library_imputers.read_output(
            name, imputer, method, args, result, self.locator.dataset.codebook
        )
        if output is None or len(output.completed) != self.writes.row_count:
            return
        for design, response, rows in output.models:
            operands = [np.asarray(design, dtype=float), np.asarray(response, dtype=float)]
            fields = {"design_index": 0, "response_index": 1, "row_maps": [rows], "is_library_imputer": True}
            self._reductions.add_reduction(site, name, len(rows), operands, **fields)
        if output.is_random:
            self._draws.record_library_draw(site)
        self.writes.observe_value(site, output.completed, args[:1], output.name)
        for fitted in imputer.results_list[-1:] if name == "MICE" else ():
            self._reductions.fit_estimator(site, fitted.model, (), lambda: None, self.writes.find_filled_rows)

    def _run_optimizer(self, site: int, invoke: Callable[[], Any], objective: Any, arguments: Any) -> Any:
        """Run an optimiser unobserved and pin its result, then observe its objective once, at the optimum."""
        key = self.log.add_event(Optimization(), self.log.create_key("optimizer", site), site).key
        result = self.log.optima.get(key) if self.log.intervention.pins_optima else None
        if result is None:
            self._is_muted = True
            try:
                result = invoke()
            finally:
                self._is_muted = False
            self.log.optima.setdefault(key, result)
        if convert_to_floats(getattr(result, "x", None)) is not None:
            objective(result.x.copy(), *(arguments if isinstance(arguments, tuple) else (arguments,)))
        return result

    def _guard_callback(self, site: int, value: Any) -> Any:
        """Route a function that a library will call through `call`, if it draws or has effects."""
        if not callable(value) or isinstance(value, type):
            return value
        kind = self._classifier.classify_callable(getattr(value, "func", value)).kind
        return (
            functools.partial(self.call, site, value) if kind in (CallKind.SKIPPED, CallKind.DRAW) else value
        )

    def _invoke(
        self, site: int, function: Any, callee: Callee, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if not (callee.module.startswith(_FORMULA_PACKAGES) or callee.name in ("eval", "query")):
            return function(*args, **kwargs)
        frame: FrameType = sys._getframe()
        while frame.f_back and frame.f_code.co_filename not in self._project_files:
            frame = frame.f_back
        variables = {**frame.f_locals, "__function": function, "__args": args, "__kwargs": kwargs}
        return eval(_FRAME_CALL, frame.f_globals, variables)


class _StoreTarget:
    """Stands for `container` on the left of an assignment."""

    __slots__ = ("_arguments",)

    def __init__(self, hooks: Hooks, site: int, container: Any) -> None:
        object.__setattr__(self, "_arguments", (hooks, site, container))

    def __getattribute__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_arguments")[2], name)

    def __setattr__(self, name: str, value: Any) -> None:
        hooks, site, container = object.__getattribute__(self, "_arguments")
        hooks.store_value(site, container, name, value, lambda: setattr(container, name, value))

    def __getitem__(self, index: Any) -> Any:
        return object.__getattribute__(self, "_arguments")[2][index]

    def __setitem__(self, index: Any, value: Any) -> None:
        hooks, site, container = object.__getattribute__(self, "_arguments")
        hooks.store_value(site, container, index, value, lambda: operator.setitem(container, index, value))


def _is_missing_marker(value: Any) -> bool:
    return value is None or (isinstance(value, float) and value != value)
