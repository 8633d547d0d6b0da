"""Finds the files that may import given files, directly or transitively, by a text search."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from auditor.source.discovery import walk_source_files
from auditor.source.project import Project, SourceFile
from auditor.source.text import SUFFIXES

_IMPORT = re.compile(r"import\b[ \t]*(\([^)]*\)|(?:.*\\\n)*.*)")
_FROM = re.compile(r"from\b[ \t]*(\.*)([\w.]*)[ \t\\\n]*import\b")
_WORD = re.compile(r"\w+")


def find_possible_importers(files: Iterable[SourceFile], project: Project) -> list[SourceFile]:
    targets = {file for file in files if file.location.suffix == ".py"}
    directories = {file.location.parent for file in targets}
    candidates = [project.get_file(path) for path in sorted(_list_project_files(directories, project))]
    # Most commits change files that nothing imports, which a substring search detects quickly.
    names = {_get_import_name(file) for file in targets}
    if not any(file.is_package for file in targets) and not any(
        name in file.code for file in candidates if file not in targets for name in names
    ):
        return []

    importers: defaultdict[str, list[SourceFile]] = defaultdict(list)
    for file in candidates:
        for name in _find_imported_names(file):
            importers[name].append(file)
    reached, pending = set(targets), list(targets)
    while pending:
        new_importers = set(importers.pop(_get_import_name(pending.pop()), ())) - reached
        reached |= new_importers
        pending += new_importers
    return [file for file in dict.fromkeys(candidates) if file in reached and file not in targets]


def _list_project_files(directories: set[Path], project: Project) -> set[str]:
    """List the files of the projects that contain `directories`; outside a project, of the directory and its
    package.
    """
    recursive_roots, flat_directories = set(), set()
    for directory in directories:
        if root := project.import_resolver.find_project_root(directory):
            recursive_roots.add(root)
        elif package := project.import_resolver.find_top_package(directory):
            recursive_roots.add(package)
            flat_directories.add(package.parent)
        else:
            flat_directories.add(directory)
    paths = {path for root in recursive_roots for path in walk_source_files(root, project.configuration, [])}
    for flat_directory in flat_directories:
        settings = project.configuration.get_settings(flat_directory)
        matches = (path for suffix in SUFFIXES for path in flat_directory.glob(f"*{suffix}"))
        paths.update(str(path) for path in matches if not settings.is_excluded(path))
    return paths


def _get_import_name(file: SourceFile) -> str:
    return file.location.parent.name if file.is_package else file.location.stem


def _find_imported_names(file: SourceFile) -> set[str]:
    names = set(_WORD.findall(" ".join(_IMPORT.findall(file.code))))
    for dots, module in _FROM.findall(file.code):
        names.update(module.split("."))
        if dots and not module:
            names.update(parent.name for parent in file.location.parents[len(dots) - 1 : len(dots)])
    return names
