"""Keeps a re-execution free of side effects.

A library call runs only if its package is known to compute, and its name is not that of a writer. Any other
call is skipped. An audit hook refuses whatever passes that filter, and inherited descriptors lead nowhere.
"""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

_COMPUTING_PACKAGES = frozenset(
    """
    numpy scipy pandas sklearn statsmodels patsy formulaic miceforest lightgbm xgboost lifelines polars
    xarray jax jaxlib torch autograd numdifftools threadpoolctl builtins math cmath random statistics
    itertools functools operator collections copy dataclasses enum typing abc contextlib contextvars re
    string json tomllib yaml configparser csv argparse click typer pydantic attr attrs pathlib posixpath
    ntpath genericpath glob fnmatch time datetime decimal fractions bisect heapq numbers types textwrap
    warnings io sys importlib inspect pickle hashlib zlib gzip bz2 lzma secrets uuid queue threading
    thread concurrent asyncio runpy codecs struct array weakref sitebuiltins frozen_importlib toolz
    more_itertools
    """.split()  # noqa: SIM905
)
_READING_FUNCTIONS = frozenset(
    """
    getcwd chdir listdir scandir walk stat fspath getenv getpid cpu_count process_cpu_count urandom load
    delayed get setdefault pop copy update items keys current_process effective_n_jobs
    """.split()  # noqa: SIM905
)
_WRITER_PATTERN = re.compile(
    r"to_(csv|parquet|feather|orc|hdf|sql|excel|stata|pickle|json|html|latex|markdown|xml|clipboard|iceberg|netcdf|zarr)$"
    r"|save|dump$|tofile$|write_|sink_|sleep$|(open_)?memmap$|mmwrite$|export_|HDFStore$|ExcelWriter$|plot|hist$"
)
_PATH_WRITERS = frozenset(
    """
    mkdir touch unlink rmdir rename replace chmod symlink_to hardlink_to copy copy_into move move_into
    """.split()  # noqa: SIM905
)
_EFFECT_EVENTS = re.compile(
    r"socket\.(connect|bind|send)|subprocess\.|_posixsubprocess|shutil\.|sqlite3\.connect|_winapi\.Create"
    r"|os\.(fork|exec|spawn|posix_spawn|system|startfile|kill|remove|rename|rmdir|mkdir|link|symlink|ch[mo]|truncate|utime)"
)
_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND


def is_free_of_effects(module: str, name: str) -> bool:
    package = module.partition(".")[0].lstrip("_")
    if package in ("os", "posix", "nt", "joblib", "multiprocessing"):
        return name in _READING_FUNCTIONS
    is_writer = _WRITER_PATTERN.match(name) or (package == "pathlib" and name in _PATH_WRITERS)
    return package in _COMPUTING_PACKAGES and not is_writer and "plotting" not in module


class Placeholder:
    """The result of a skipped call. It absorbs calls, and cannot be computed with."""

    def __getattr__(self, name: str) -> Placeholder:
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # A skipped decorator leaves its function as it is.
        return args[0] if len(args) == 1 and callable(args[0]) else self

    def __enter__(self) -> Placeholder:
        return self

    def __exit__(self, *_: object) -> None:
        return None

    def __getitem__(self, _: Any) -> Placeholder:
        return self

    def __setitem__(self, *_: Any) -> None:
        return None

    def __iter__(self) -> Iterator[Placeholder]:
        # `figure, axes = plt.subplots()` is by far the commonest unpacking.
        return iter((self, self))

    def __await__(self) -> Iterator[None]:
        return iter(())

    def __fspath__(self) -> str:
        return os.devnull

    def __format__(self, _: str) -> str:
        return ""


class ProgressPlaceholder(Placeholder):
    """Stands for a progress bar around `iterable`."""

    def __init__(self, iterable: Any) -> None:
        self.iterable: Iterable[Any] = iterable

    def __iter__(self) -> Iterator[Any]:
        return iter(self.iterable)


def replace_call(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Return what stands for the result of a call that is skipped."""
    if name in ("trange", "prange"):
        return ProgressPlaceholder(range(*args))
    if name in ("tqdm", "tqdm_asyncio", "tqdm_notebook", "track", "progressbar", "alive_it"):
        return ProgressPlaceholder(args[0] if args else kwargs.get("iterable", ()))
    return Placeholder()(*args)


def get_write_mode(args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
    """Return the mode of a call of `open` if it writes. `args` begins with the path."""
    mode = args[1] if len(args) > 1 else kwargs.get("mode", "r")
    return ("wb" if "b" in mode else "w") if isinstance(mode, str) and set(mode) & set("wax+") else None


def isolate_process(kept_descriptor: int) -> None:
    """Point every other descriptor of this process at the null device, and refuse effects from now on."""
    null = os.open(os.devnull, os.O_RDWR)
    directory = Path("/dev/fd")
    descriptors = [int(path.name) for path in directory.iterdir()] if directory.is_dir() else [0, 1, 2]
    for descriptor in set(descriptors) - {kept_descriptor, null}:
        with suppress(OSError):
            os.dup2(null, descriptor)
    sys.stdin, sys.stdout, sys.stderr = (open(os.devnull, mode, encoding="utf-8") for mode in "rww")  # noqa: PTH123, SIM115
    sys.dont_write_bytecode = True
    sys.addaudithook(_refuse_effect)


def _refuse_effect(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open":
        path, _, flags = arguments
        is_effect = flags & _WRITE_FLAGS and not isinstance(path, int) and os.fsdecode(path) != os.devnull
    else:
        is_effect = _EFFECT_EVENTS.match(event)
    if is_effect:
        raise PermissionError(f"{event} is refused in a re-execution")
