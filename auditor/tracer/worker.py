"""The worker process: it isolates itself, runs the experiments, and sends back what they showed."""

import gc
import itertools
import os
import pickle
import signal
import sys
import traceback
import warnings
from typing import Any

import numpy as np
lazy import threadpoolctl

from auditor.source.errors import UsageError
from auditor.tracer.entry_points import Entry
from auditor.tracer.experiments.audit import run_audit
from auditor.tracer.options import Options
from auditor.tracer.runtime.executor import Executor
from auditor.tracer.runtime.sandbox import isolate_process
from auditor.tracer.summarizing import summarize_audit


def serve_standard_streams() -> None:
    """Serve the request on standard input. Unpickling it imports the user's modules, which must stay
    silent.
    """
    descriptor, request = os.dup(1), sys.stdin.buffer.read()
    isolate_process(descriptor)
    _serve(lambda: pickle.loads(request), descriptor)
    os._exit(0)


def serve_request(entry: Entry, options: Options, descriptor: int) -> None:
    # Finalisers of the parent's objects could have effects, such as removing a temporary directory.
    gc.disable()
    isolate_process(descriptor)
    sys.settrace(None)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if "threadpoolctl" in sys.modules:
        threadpoolctl.threadpool_limits(1, "openmp")
    _serve(lambda: (entry, options), descriptor)


def _serve(read_request: Any, descriptor: int) -> None:
    with os.fdopen(descriptor, "wb") as stream:

        def send_message(message: object) -> None:
            pickle.dump(message, stream)
            stream.flush()

        counter = itertools.count(1)
        # Each instrumented call adds a frame.
        sys.setrecursionlimit(4 * sys.getrecursionlimit())
        try:
            entry, options = read_request()
            executor = Executor(entry, lambda: send_message(next(counter)))
            # Events are many small, long-lived objects, which the collector would scan again and again.
            gc.freeze()
            gc.set_threshold(200_000, 10, 50)
            gc.enable()
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                result = summarize_audit(run_audit(executor, options.outcome), executor, options)
            send_message(result)
        except UsageError as error:
            send_message(error)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            send_message(
                f"{type(error).__name__} in {frame.name}, line {frame.lineno}; this is a bug in auditor"
            )
