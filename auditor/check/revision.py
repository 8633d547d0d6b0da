"""Exports the source files of an earlier commit."""

import io
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from auditor.source.data_files import SETTINGS_SUFFIXES
from auditor.source.errors import UsageError
from auditor.source.git import GitError, run_git, split_records
from auditor.source.project import resolve_path
from auditor.source.text import SUFFIXES

_REGULAR_FILE_MODE = "100"


@dataclass(frozen=True)
class Revision:
    root: Path
    commit: str

    @classmethod
    def find_merge_base(cls, name: str, directory: Path) -> Revision:
        """Return the merge base of `SAMPLER_TEMPLATE` and the commit `name`."""
        try:
            root = resolve_path(
                run_git(directory, "rev-parse", "--show-toplevel").decode(errors="surrogateescape")[:-1]
            )
        except GitError as error:
            raise UsageError(f"--since needs a git repository: {error}") from error
        try:
            commit = run_git(root, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
        except GitError as error:
            advice = "give one commit, not a range" if ".." in name else "in a shallow clone, fetch it first"
            raise UsageError(f"--since: {name!r} names no commit; {advice}") from error
        try:
            commit = run_git(root, "merge-base", commit.decode().strip(), "HEAD")
        except GitError as error:
            advice = "in a shallow clone, run `git fetch --unshallow` first"
            raise UsageError(f"--since: {name!r} has no common ancestor with HEAD; {advice}") from error
        return cls(root, commit.decode().strip())

    def find_renames(self) -> dict[str, str]:
        """Map the old name of each file that was renamed since this commit to its current name."""
        options = ("-z", "--name-status", "--find-renames", "--diff-filter=R", "--no-ext-diff")
        fields = split_records(run_git(self.root, "diff", *options, self.commit, "--"))
        return dict(zip(fields[1::3], fields[2::3], strict=True))

    @contextmanager
    def export_files(self, data_paths: Collection[Path]) -> Iterator[Path]:
        """Yield a temporary directory with this commit's code and configuration, and with `data_paths`.

        A tracked settings file has this commit's content. Other data files are links to the working tree.
        """
        with TemporaryDirectory(prefix="auditor-") as directory:
            # The name is kept because the root may itself be a package.
            destination = resolve_path(directory) / self.root.name
            self._write_files(destination, {path for path in data_paths if path.suffix in SETTINGS_SUFFIXES})
            for path in data_paths:
                if path.is_relative_to(self.root) and path.is_file():
                    link = destination / path.relative_to(self.root)
                    with suppress(OSError):  # The file was exported, or symlinks are not permitted.
                        link.parent.mkdir(parents=True, exist_ok=True)
                        link.symlink_to(path)
            yield destination

    def _write_files(self, destination: Path, settings_paths: Collection[Path]) -> None:
        (destination / ".git").mkdir(parents=True)
        blobs = {}
        for entry in split_records(run_git(self.root, "ls-tree", "-r", "-z", self.commit)):
            description, _, name = entry.partition("\t")
            _, kind, object_id = description.split()
            if ".." in Path(name).parts:
                continue
            if kind == "commit" and (self.root / name / ".git").exists():
                try:
                    Revision(self.root / name, object_id)._write_files(destination / name, settings_paths)
                except GitError as error:
                    raise UsageError(f"--since: fetch commit {object_id} in the submodule {name}") from error
            elif description.startswith(_REGULAR_FILE_MODE) and (
                name.lower().endswith((*SUFFIXES, "pyproject.toml")) or self.root / name in settings_paths
            ):
                blobs[name] = object_id
        stream = io.BytesIO(
            run_git(self.root, "cat-file", "--batch", stdin="\n".join(blobs.values()).encode())
        )
        for name in blobs:
            size = int(stream.readline().split()[-1])
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            (destination / name).write_bytes(stream.read(size + 1)[:-1])
