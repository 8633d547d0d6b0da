"""Imports the object that a `MODULE:NAME` argument refers to."""

import importlib
import sys
from operator import attrgetter
from pathlib import Path
from typing import Any

from auditor.validation.errors import ValidationError, wrap_user_errors


def load_object(reference: str) -> Any:
    """`MODULE` is a dotted name, importable from the current directory, or the path of a `.py` file."""
    module_name, _, attribute = reference.rpartition(":")
    if not module_name or not attribute:
        raise ValidationError(f"expected MODULE:FUNCTION, as in impute.py:impute, got {reference!r}")
    path = Path(module_name).resolve() if module_name.endswith(".py") else None
    if path and not path.is_file():
        raise ValidationError(f"there is no file {module_name}")
    # Worker processes inherit `sys.path`, and import the module by the same name.
    sys.path[:0] = [*([str(path.parent)] if path else []), str(Path.cwd())]
    with wrap_user_errors(ValidationError, f"importing {module_name}"):
        module = importlib.import_module(path.stem if path else module_name)
    if path and Path(getattr(module, "__file__", None) or "").resolve() != path:
        raise ValidationError(
            f"{module_name} has the name of the imported module {path.stem!r}: rename the file"
        )
    try:
        return attrgetter(attribute)(module)
    except AttributeError as error:
        raise ValidationError(f"{module_name} does not define {attribute!r}") from error
