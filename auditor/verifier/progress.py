"""Reports the progress of a long `verify` run."""

import time
from typing import TextIO

_SILENT_SECONDS = 2.0
_SECONDS_BETWEEN_LOG_LINES = 15.0


class ProgressDisplay:
    """Rewrites one line on a terminal, and appends a line periodically on any other stream."""

    def __init__(self, stream: TextIO, record_count: int) -> None:
        self._stream, self._record_count = stream, record_count
        self._next_output_time = time.monotonic() + (
            _SILENT_SECONDS if stream.isatty() else _SECONDS_BETWEEN_LOG_LINES
        )
        self._width = 0

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        if self._width:
            print(f"\r{'':{self._width}}\r", end="", file=self._stream, flush=True)

    def show_progress(self, finished_count: int, call_count: int) -> None:
        if time.monotonic() < self._next_output_time:
            return
        line = f"verify: {finished_count:,} of {self._record_count:,} records done, {call_count:,} calls"
        if self._stream.isatty():
            self._width = len(line)
            print(f"\r{line}", end="", file=self._stream, flush=True)
        else:
            self._next_output_time += _SECONDS_BETWEEN_LOG_LINES
            print(line, file=self._stream, flush=True)
