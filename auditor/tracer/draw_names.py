"""Recognises a random draw without importing NumPy, which the user's script must be the first to load."""

_GENERATOR_MODULES = ("numpy.random", "random", "_random")
_OTHER_METHODS = frozenset(
    {
        "seed",
        "spawn",
        "default_rng",
        "get_state",
        "set_state",
        "getstate",
        "setstate",
        "generate_state",
        "jumped",
    }
)


def is_draw(name: str, module: str, owner_type: type) -> bool:
    """Return whether the function `name` of `module`, bound to an instance of `owner_type`, draws."""
    modules = (module, *(base.__module__ for base in owner_type.__mro__))
    if any(item in _GENERATOR_MODULES or item.startswith("numpy.random.") for item in modules):
        return name.islower() and not name.startswith("_") and name not in _OTHER_METHODS
    return (module.partition(".")[0], name) in (
        ("scipy", "rvs"),
        ("pandas", "sample"),
        ("sklearn", "resample"),
    )
