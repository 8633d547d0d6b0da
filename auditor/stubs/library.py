"""The implementation of the interpreter's `LibraryStubs` protocol."""

import pkgutil
from importlib import import_module

import auditor.stubs
from auditor.interpreter.interpreter import LibraryStubs
from auditor.stubs import dispatch, linear_algebra, randomness
from auditor.stubs.registry import CONSTANTS

# Each module of the package registers its handlers when it is imported.
for _module in pkgutil.iter_modules(auditor.stubs.__path__, "auditor.stubs."):
    import_module(_module.name)


class _Stubs:
    constants = CONSTANTS
    call = staticmethod(dispatch.call_external)
    call_unknown = staticmethod(dispatch.call_unknown)
    get_attribute = staticmethod(dispatch.get_external_attribute)
    get_item = staticmethod(dispatch.get_external_item)
    select_random_entry = staticmethod(randomness.select_random_element)
    multiply_matrices = staticmethod(linear_algebra.multiply_matrices)
    recognize_slope = staticmethod(linear_algebra.match_regression_slope)


STUBS: LibraryStubs = _Stubs()
