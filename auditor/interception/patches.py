"""Replaces the random-number entry points of numpy, scipy and the standard library with proxies, and restores
them.
"""

import os
import random
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any

import numpy as np

from auditor.interception.aliases import AliasReplacer
from auditor.interception.proxies import Call, Handler, Library, dispatch_call, use_handler, wrap_generator

# The owner (a module or class), the attribute name and the replacement.
Patch = tuple[Any, str, Any]

_NUMPY_STREAM = np.random.mtrand._rand
_STDLIB_STREAM = vars(random)["_inst"]
_lock = threading.RLock()


def _create_proxy(
    library: Library, constructor: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    real = constructor(*args, **kwargs)
    wrapped = wrap_generator(real)
    if not any(real is argument for argument in (*args, *kwargs.values())):
        dispatch_call(Call(library, "seed", real, lambda *_, **__: None, args, kwargs))
    return wrapped


def _build_proxy_class(library: Library, real: type) -> type:
    """Return a class whose constructor returns proxies, and whose `isinstance` check is that of `real`."""

    class ProxyMetaclass(type):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return (
                _create_proxy(library, real, args, kwargs)
                if cls is proxy_class
                else super().__call__(*args, **kwargs)
            )

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, real) if cls is proxy_class else super().__instancecheck__(instance)

    proxy_class: type = ProxyMetaclass(real.__name__, (real,), {"__module__": real.__module__})
    return proxy_class


def _wrap_factory(real: Callable[..., Any]) -> Callable[..., Any]:
    return wraps(real)(lambda *args, **kwargs: _create_proxy("numpy", real, args, kwargs))


def _wrap_entropy_source(real: Callable[..., Any]) -> Callable[..., Any]:
    return wraps(real)(
        lambda *args, **kwargs: dispatch_call(Call("entropy", real.__name__, None, real, args, kwargs))
    )


def _build_stream_patches(module: Any, stream: Any) -> list[Patch]:
    wrapped = wrap_generator(stream)
    return [(module, name, getattr(wrapped, name)) for name in module.__all__ if hasattr(wrapped, name)]


_PATCHES: list[Patch] = [
    *_build_stream_patches(np.random, _NUMPY_STREAM),
    *_build_stream_patches(random, _STDLIB_STREAM),
    *((np.random, name, wrap_generator(_NUMPY_STREAM).random_sample) for name in ("ranf", "sample")),
    (np.random.mtrand, "_rand", wrap_generator(_NUMPY_STREAM)),
    (np.random, "default_rng", _wrap_factory(np.random.default_rng)),
    (np.random, "Generator", _build_proxy_class("numpy", np.random.Generator)),
    (np.random, "RandomState", _build_proxy_class("numpy", np.random.RandomState)),
    (random, "Random", _build_proxy_class("random", random.Random)),
    (random.SystemRandom, "random", _wrap_entropy_source(random.SystemRandom.random)),
    (random.SystemRandom, "getrandbits", _wrap_entropy_source(random.SystemRandom.getrandbits)),
    (os, "urandom", _wrap_entropy_source(os.urandom)),
]
_ALIASES = {id(getattr(owner, name)): replacement for owner, name, replacement in _PATCHES}


def _build_scipy_patches() -> list[Patch]:
    """Return patches that wrap a scipy distribution's stored generator on each draw."""
    if "scipy.stats" not in sys.modules:
        return []
    univariate = sys.modules["scipy.stats._distn_infrastructure"].rv_generic
    multivariate = sys.modules["scipy.stats._multivariate"].multi_rv_generic
    if getattr(univariate.rvs, "intercepts", False):
        return []
    real_rvs, real_state = univariate.rvs, multivariate._get_random_state

    @wraps(real_rvs)
    def rvs(self: Any, *args: Any, random_state: Any = None, **kwargs: Any) -> Any:
        kwargs["random_state"] = wrap_generator(self._random_state if random_state is None else random_state)
        return dispatch_call(Call("scipy", "rvs", self, real_rvs.__get__(self), args, kwargs))

    vars(rvs)["intercepts"] = True
    return [
        (univariate, "rvs", rvs),
        (multivariate, "_get_random_state", lambda self, state: wrap_generator(real_state(self, state))),
    ]


def _apply_patches(patches: Iterable[Patch]) -> None:
    for owner, name, value in patches:
        setattr(owner, name, value)


@contextmanager
def intercept(
    handler: Handler, roots: Iterable[object] = (), extra_patches: Mapping[tuple[Any, str], Any] | None = None
) -> Iterator[list[Any]]:
    """Pass this thread's draws to `handler`, and yield the real generators that were found.

    Existing generators and imported names are replaced wherever they are reachable from `roots`: in modules,
    closures, defaults, objects and containers. `extra_patches` maps further (module, name) pairs to
    replacements.
    """
    with _lock, ExitStack() as undo:
        optional_patches = [
            *_build_scipy_patches(),
            *((owner, name, value) for (owner, name), value in (extra_patches or {}).items()),
        ]
        aliases = _ALIASES | {id(getattr(owner, name)): value for owner, name, value in optional_patches}
        replacer = AliasReplacer(aliases, undo)
        for root in roots:
            replacer.visit_root(root)
        patches = [*_PATCHES, *optional_patches]
        undo.callback(_apply_patches, [(owner, name, getattr(owner, name)) for owner, name, _ in patches])
        _apply_patches(patches)
        with use_handler(handler):
            yield [_NUMPY_STREAM, _STDLIB_STREAM, *replacer.generators]
