"""Generator proxies that pass each call to the thread's handler, or else to the real generator."""

import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any, Literal, Self

from numpy.random import Generator, RandomState

Library = Literal["numpy", "random", "scipy", "entropy"]


@dataclass(slots=True)
class Call:
    """One call on a generator.

    `source` is the real generator, or for scipy the distribution, whose `rvs` makes numpy calls in turn.
    Creating a generator counts as a call of `seed`.
    The library "entropy" is the operating system's random source.
    """

    library: Library
    method: str
    source: Any
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def perform(self) -> Any:
        """Call the real method with the original arguments."""
        return self.function(*self.args, **self.kwargs)


Handler = Callable[[Call], Any]


class _ThreadState(threading.local):
    handler: Handler | None = None


_thread_state = _ThreadState()


@contextmanager
def use_handler(handler: Handler | None) -> Iterator[None]:
    """Set this thread's handler inside the block. With `None`, calls go to the real generators."""
    previous, _thread_state.handler = _thread_state.handler, handler
    try:
        yield
    finally:
        _thread_state.handler = previous


def dispatch_call(call: Call) -> Any:
    handler = _thread_state.handler
    return call.perform() if handler is None else handler(call)


class GeneratorProxy:
    """Base of the proxies.

    Each also subclasses its generator type, because scipy and pandas check the type.
    """

    real: Any

    def __reduce_ex__(self, protocol: Any) -> Any:
        return dispatch_call(
            Call("numpy", "__reduce_ex__", self.real, self.real.__reduce_ex__, (protocol,), {})
        )


def _build_forwarding_method(library: Library, method: str, attribute: str) -> Callable[..., Any]:
    get_real_method = attrgetter(f"{attribute}.{method}")

    def forward_call(self: GeneratorProxy, /, *args: Any, **kwargs: Any) -> Any:
        function, handler = get_real_method(self), _thread_state.handler
        if handler is None:
            return function(*args, **kwargs)
        return handler(Call(library, method, self.real, function, args, kwargs))

    forward_call.__name__ = method
    return forward_call


def _list_public_methods(generator_type: type) -> set[str]:
    return {
        name
        for name in dir(generator_type)
        if not name.startswith("_") and callable(getattr(generator_type, name))
    }


def _add_forwarding_methods(cls: type, library: Library, methods: set[str], attribute: str = "real") -> None:
    for method in methods:
        setattr(cls, method, _build_forwarding_method(library, method, attribute))


class NumpyGeneratorProxy(GeneratorProxy, Generator):
    def __init__(self, real: Generator) -> None:
        Generator.__init__(self, real.bit_generator)
        self.real = real

    def spawn(self, n_children: int) -> list[Self]:
        return [type(self)(child) for child in self.real.spawn(n_children)]


class RandomStateProxy(GeneratorProxy, RandomState):
    def __init__(self, real: RandomState) -> None:
        RandomState.__init__(self, real._bit_generator)
        self.real = real


class StdlibRandomProxy(GeneratorProxy, random.Random):
    def __init__(self, real: random.Random) -> None:
        self.real = real


class DualApiGenerator(NumpyGeneratorProxy):
    """A `Generator` proxy that also has the methods of `RandomState`."""

    def __init__(self, real: Generator) -> None:
        super().__init__(real)
        self.legacy = RandomState(real.bit_generator)


_add_forwarding_methods(NumpyGeneratorProxy, "numpy", _list_public_methods(Generator) - {"spawn"})
_add_forwarding_methods(RandomStateProxy, "numpy", _list_public_methods(RandomState))
_add_forwarding_methods(StdlibRandomProxy, "random", _list_public_methods(random.Random))
_add_forwarding_methods(
    DualApiGenerator,
    "numpy",
    _list_public_methods(RandomState) - _list_public_methods(Generator),
    attribute="legacy",
)

_PROXY_TYPES: dict[type, Callable[[Any], GeneratorProxy]] = {
    Generator: NumpyGeneratorProxy,
    RandomState: RandomStateProxy,
    random.Random: StdlibRandomProxy,
}
GENERATOR_TYPES = tuple(_PROXY_TYPES)


def wrap_generator(generator: Any) -> Any:
    """Return a proxy for `generator`. Any other object, including an instance of a subclass, is returned
    unchanged.
    """
    proxy_type = _PROXY_TYPES.get(type(generator))
    return proxy_type(generator) if proxy_type else generator


def wrap_inherited_methods(generator: Any) -> dict[str, Callable[..., Any]]:
    """Return intercepting versions of the methods that `generator` inherits, or none if it overrides any."""
    base = next(generator_type for generator_type in GENERATOR_TYPES if isinstance(generator, generator_type))
    library: Library = "numpy" if base in (Generator, RandomState) else "random"
    names = _list_public_methods(base) - {"spawn", "getstate", "setstate", "get_state", "set_state"}
    if not hasattr(generator, "__dict__") or any(
        name in vars(generator) or getattr(type(generator), name) is not getattr(base, name) for name in names
    ):
        return {}

    def forward_call(name: str, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return dispatch_call(Call(library, name, generator, method, args, kwargs))

    return {name: partial(forward_call, name, getattr(generator, name)) for name in names}
