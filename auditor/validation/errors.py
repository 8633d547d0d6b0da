"""Exceptions of `validate` and `pool`."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class ValidationError(ValueError):
    """The arguments are invalid, so that no verdict or pooled estimate exists."""


class ImputerError(ValidationError):
    """The imputer raised an exception or returned invalid imputed data sets."""


class AnalysisError(ValidationError):
    """`analyze` raised an exception, or a result holds no valid estimates and variances."""


@contextmanager
def wrap_user_errors(error_type: type[ValidationError], subject: str) -> Iterator[None]:
    """Convert an exception of user code to `error_type`, naming `subject` and the line that raised it.

    `SystemExit` is included: `sys.exit(0)` in an imputer must not end the command with status 0.
    """
    try:
        yield
    except ValidationError:
        raise
    except (Exception, SystemExit) as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        location = f"{Path(frame.filename).name}:{frame.lineno}"
        raise error_type(f"{subject} raised {type(error).__name__} at {location}: {error}") from error
