"""Displays the progress of a long run."""

import time
from typing import TextIO

_INITIAL_DELAY_SECONDS = 1.0
_REDRAW_INTERVAL_SECONDS = 0.1
_LOG_INTERVAL_SECONDS = 10.0


class ProgressLine:
    """A line that is redrawn on a terminal, or repeated periodically in a log, after an initial delay."""

    def __init__(self, stream: TextIO, unit: str = "files") -> None:
        self._stream = stream
        self._unit = unit
        self._is_terminal = stream.isatty()
        self._next_update_time = time.monotonic() + (
            _INITIAL_DELAY_SECONDS if self._is_terminal else _LOG_INTERVAL_SECONDS
        )
        self._line_length = 0

    def __call__(self, stage: str, done: int, total: int | None = None) -> None:
        if time.monotonic() < self._next_update_time:
            return
        line = f"{stage}: {done:,}{'' if total is None else f' of {total:,}'} {self._unit}"
        if self._is_terminal:
            self._write(f"\r{line:{self._line_length}}")
            self._line_length = len(line)
        else:
            self._write(f"{line}\n")
        self._next_update_time = time.monotonic() + (
            _REDRAW_INTERVAL_SECONDS if self._is_terminal else _LOG_INTERVAL_SECONDS
        )

    def clear(self) -> None:
        if self._line_length:
            self._write(f"\r{' ' * self._line_length}\r")
            self._line_length = 0

    def _write(self, text: str) -> None:
        self._stream.write(text)
        self._stream.flush()
