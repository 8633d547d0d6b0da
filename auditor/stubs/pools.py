"""Worker pools, threads and futures. Each task runs when it is submitted."""

from collections.abc import Mapping
from collections.abc import Sequence as Items

from auditor.interpreter import access, arguments, loops
from auditor.interpreter.values import (
    ExternalName,
    LibraryObject,
    Sequence,
    Value,
    box_value,
    build_sequence,
    unpack_tuple,
)
from auditor.ir.nodes import NONE
from auditor.ir.operations import Op
from auditor.stubs.registry import Call, register_stub


@register_stub("multiprocessing", "get_context")
def _get_context(_: Call) -> Value:
    return ExternalName("multiprocessing")


@register_stub("multiprocessing", "Pool ThreadPool")
@register_stub("concurrent", "ProcessPoolExecutor ThreadPoolExecutor InterpreterPoolExecutor")
def _create_pool(call: Call) -> Value:
    if initializer := call.get_argument(None, "initializer"):
        arguments = unpack_tuple(call.get_argument(None, "initargs") or Sequence(is_tuple=True))
        call.interpreter.call(initializer, arguments)
    return LibraryObject("pool", copies_results=not call.name.startswith("Thread"))


def _run_task(call: Call, function: Value, args: Items[Value], keywords: Mapping[str, Value]) -> Value:
    """Call `function`. The result of a worker process is a copy, and its writes are lost."""
    interpreter = call.interpreter
    checkpoint = interpreter.heap.create_checkpoint()
    result = interpreter.call(function, args, keywords)
    if call.receiver.slots["copies_results"]:
        result = interpreter.call(ExternalName("copy.deepcopy"), [result])
        interpreter.heap.roll_back(checkpoint)
    return result


@register_stub("pool", "map imap imap_unordered starmap map_async starmap_async")
def _map_tasks(call: Call) -> Value | None:
    interpreter, function = call.interpreter, call.get_argument(1, "func", "fn")
    iterables = call.args[2:] or [call.get_argument(None, "iterable") or NONE]
    if function is None:
        return None
    results = Sequence()

    def run_task(element: Value) -> None:
        args = unpack_tuple(element)
        if call.name.startswith("starmap"):
            task = arguments.bind_unpacked_arguments(interpreter, function, args[0])
            access.append_element(interpreter, results, _run_task(call, task, [], {}))
        else:
            access.append_element(interpreter, results, _run_task(call, function, args, {}))

    # After its iterable, a method of `multiprocessing.Pool` takes the integer `chunksize`.
    iterables = [iterable for iterable in iterables if interpreter.to_node(iterable).op is not Op.CONSTANT]
    loops.run_loop(interpreter, interpreter.call(ExternalName("builtins.zip"), iterables), run_task)
    return _create_future(results) if call.name.endswith("_async") else results


@register_stub("pool", "submit")
def _submit_task(call: Call) -> Value:
    return _create_future(_run_task(call, call.get_argument(1, "fn") or NONE, call.args[2:], call.keywords))


@register_stub("pool", "apply apply_async")
def _apply_task(call: Call) -> Value:
    interpreter = call.interpreter
    task = arguments.bind_unpacked_arguments(
        interpreter,
        call.get_argument(1, "func") or NONE,
        call.get_argument(2, "args"),
        call.get_argument(3, "kwds"),
    )
    result = _run_task(call, task, [], {})
    if callback := call.get_argument(4, "callback"):
        interpreter.call(callback, [result])
    return _create_future(result) if call.name == "apply_async" else result


def _create_future(result: Value) -> Value:
    return LibraryObject("future", value=box_value(result))


@register_stub("future", "result get")
def _get_future_result(call: Call) -> Value:
    result: Value = call.receiver.slots["value"]
    return result


@register_stub("concurrent", "as_completed")
@register_stub("asyncio", "run create_task")
def _await_results(call: Call) -> Value:
    return call.get_argument(0, "fs") or NONE


@register_stub("asyncio", "gather")
def _gather_results(call: Call) -> Value:
    return call.get_argument(None, "*") or build_sequence(call.args)


@register_stub("asyncio", "to_thread")
def _run_in_thread(call: Call) -> Value:
    return call.interpreter.call(call.first_argument, call.args[1:], call.keywords)


@register_stub("threading", "Thread")
@register_stub("multiprocessing", "Process")
def _create_worker(call: Call) -> Value:
    target, args, keywords = (call.get_argument(None, name) for name in ("target", "args", "kwargs"))
    task = arguments.bind_unpacked_arguments(call.interpreter, target or NONE, args, keywords)
    return LibraryObject("worker", task=task, copies_results=call.name == "Process")


@register_stub("worker", "start")
def _start_worker(call: Call) -> Value:
    _run_task(call, call.receiver.slots["task"], [], {})
    return NONE
