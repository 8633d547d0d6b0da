"""The exception for invalid input data."""

from collections.abc import Iterable


class InputError(ValueError):
    """Input that cannot be read, or whose parts are inconsistent. `path` is the file at fault, if any."""

    def __init__(self, message: str, path: str | None = None) -> None:
        super().__init__(f"{path}: {message}" if path else message)
        self.message = message
        self.path = path


def format_list(items: Iterable[object], max_count: int = 6) -> str:
    """Join the first `max_count` items with commas, and count the remainder."""
    names = [str(item) for item in items]
    remainder = f" and {len(names) - max_count} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + remainder
