"""Reads `[tool.auditor]` from `pyproject.toml`. The nearest such table above a file applies to it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
lazy import tomllib

from auditor.source.errors import UsageError

_KEYS = ("select", "ignore", "exclude", "per-file-ignores", "source-roots", "strict", "baseline", "outcome")


@dataclass(frozen=True)
class Settings:
    """One `[tool.auditor]` table. A selector is a rule code, or a prefix such as `MH`."""

    directory: Path | None = None
    select: tuple[str, ...] | None = None
    ignore: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    per_file_ignores: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    source_roots: tuple[Path, ...] = ()
    strict: bool = False
    baseline: Path | None = None
    # The names of the outcome columns of the analysis model.
    outcomes: tuple[str, ...] = ()

    @property
    def selectors(self) -> set[str]:
        return {*(self.select or ()), *self.ignore}.union(*self.per_file_ignores.values())

    def is_excluded(self, location: Path) -> bool:
        return any(self._matches_pattern(pattern, location) for pattern in self.exclude)

    def is_rule_enabled(self, code: str, location: Path) -> bool:
        # The longer selector takes precedence: `select = ["MH001"]` overrides `ignore = ["MH"]`.
        selected = 0 if self.select is None else _get_longest_match_length(code, self.select)
        return selected > _get_longest_match_length(code, self.ignore) and not any(
            code.startswith(selectors) and self._matches_pattern(pattern, location)
            for pattern, selectors in self.per_file_ignores.items()
        )

    def _matches_pattern(self, pattern: str, location: Path) -> bool:
        """Match `location` or a parent directory. A `pattern` without a slash matches at any depth."""
        if self.directory is None or not location.is_relative_to(self.directory):
            return False
        parts = location.relative_to(self.directory).parts
        pattern = pattern.replace("\\", "/").rstrip("/")
        if "/" not in pattern:
            return any(fnmatchcase(part, pattern) for part in parts)
        pattern = pattern.removeprefix("./").removeprefix("/")
        return any(
            fnmatchcase("/".join(parts[:length]), variant)
            for length in range(1, len(parts) + 1)
            for variant in (pattern, pattern.replace("**/", ""))
        )


class Configuration:
    """Finds the settings of each directory. `select` overrides their selection; `ignore` extends it."""

    def __init__(self, select: Iterable[str] | None = None, ignore: Iterable[str] = ()) -> None:
        self._select = None if select is None else _parse_selectors(select)
        if self._select == ():
            raise UsageError("--select names no rule, so nothing would be checked")
        self._ignore = _parse_selectors(ignore)
        self._by_directory: dict[Path, Settings] = {}

    def get_settings(self, directory: Path) -> Settings:
        if directory not in self._by_directory:
            settings = _read_settings(directory / "pyproject.toml")
            if settings is None and directory != directory.parent:
                self._by_directory[directory] = self.get_settings(directory.parent)
            else:
                self._by_directory[directory] = self._apply_overrides(settings or Settings())
        return self._by_directory[directory]

    def collect_selectors(self) -> set[str]:
        return set[str]().union(*(settings.selectors for settings in self._by_directory.values()))

    def _apply_overrides(self, settings: Settings) -> Settings:
        if self._select is not None:
            return replace(settings, select=self._select, ignore=self._ignore)
        return replace(settings, ignore=settings.ignore + self._ignore)


def _read_settings(path: Path) -> Settings | None:
    try:
        data = path.read_bytes()
    except OSError:
        return None
    if b"auditor" not in data:
        return None
    try:
        tools = tomllib.loads(data.decode("utf-8-sig")).get("tool")
        table = tools.get("auditor") if isinstance(tools, dict) else None
        return None if table is None else _parse_settings(table, path.parent)
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from error


def _parse_settings(table: Any, directory: Path) -> Settings:
    table = {
        key.replace("_", "-"): value
        for key, value in _require_type(table, dict, "tool.auditor", "a table").items()
    }
    if unknown := sorted(table.keys() - _KEYS):
        raise ValueError(f"[tool.auditor] has no setting {unknown[0]!r}; its settings are {', '.join(_KEYS)}")
    per_file = _require_type(table.get("per-file-ignores", {}), dict, "per-file-ignores", "a table")
    baseline = _require_type(table.get("baseline", ""), str, "baseline", "a path")
    select = _parse_selectors(_parse_strings(table, "select")) if "select" in table else None
    if select == ():
        raise ValueError("select names no rule, so nothing would be checked")
    return Settings(
        directory=directory,
        select=select,
        ignore=_parse_selectors(_parse_strings(table, "ignore")),
        exclude=_parse_strings(table, "exclude"),
        per_file_ignores={
            pattern: _parse_selectors(_parse_strings(per_file, pattern)) for pattern in per_file
        },
        source_roots=tuple(directory / root for root in _parse_strings(table, "source-roots")),
        strict=_require_type(table.get("strict", False), bool, "strict", "true or false"),
        baseline=directory / baseline if baseline else None,
        outcomes=_parse_strings(table, "outcome"),
    )


def _require_type(value: Any, expected_type: type, key: str, description: str) -> Any:
    if not isinstance(value, expected_type):
        raise ValueError(f"{key} must be {description}, not {value!r}")
    return value


def _parse_strings(table: dict[str, Any], key: str) -> tuple[str, ...]:
    value = table.get(key, [])
    values = value if isinstance(value, list) else [value]
    return tuple(_require_type(item, str, key, "a list of strings") for item in values)


def _parse_selectors(values: Iterable[str]) -> tuple[str, ...]:
    words = [word for value in values for word in value.upper().replace(",", " ").split()]
    return tuple("" if word == "ALL" else word for word in words)


def _get_longest_match_length(code: str, selectors: Iterable[str]) -> int:
    return max((len(selector) for selector in selectors if code.startswith(selector)), default=-1)
