"""Runs the git commands that `check` needs."""

import os
import subprocess
from pathlib import Path

# Git sets these for hooks. They describe the repository root and are wrong in other directories.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX")


class GitError(Exception):
    pass


def run_git(directory: Path, *arguments: str, stdin: bytes = b"") -> bytes:
    environment = {name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES}
    # A repository's own configuration can name a program as its file monitor.
    command = ["git", "-c", "core.fsmonitor=false", *arguments]
    try:
        process = subprocess.run(command, cwd=directory, env=environment, input=stdin, capture_output=True)
    except OSError as error:
        raise GitError(f"git cannot be run: {error.strerror}") from error
    if process.returncode:
        raise GitError(process.stderr.decode(errors="replace").strip())
    return process.stdout


def split_records(output: bytes) -> list[str]:
    """Split the NUL-separated `output` of a command that was run with `-z`."""
    return [os.fsdecode(entry) for entry in output.split(b"\0") if entry]


def find_ignored_paths(directory: Path) -> set[Path]:
    """Return the paths below `directory` that git ignores, or none if it ignores `directory` itself."""
    try:
        names = split_records(
            run_git(directory, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        )
    except GitError:
        return set()
    return {directory / name for name in names}
