"""Replaces files atomically, so that an error or interrupt never leaves a partial file."""

import errno
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path


def replace_files(contents: Mapping[Path, bytes]) -> None:
    """Write all temporary files before replacing any target. Preserve symlinks, permissions and, if
    permitted, owners.
    """
    temporary_paths: dict[Path, Path] = {}
    try:
        for path, data in contents.items():
            target = path.resolve()
            if target.exists() and not (os.access(target, os.W_OK) and target.stat().st_mode & 0o222):
                raise PermissionError(errno.EACCES, "the file is read-only", str(path))
            temporary_path = temporary_paths[target] = target.with_name(f".auditor-{os.urandom(6).hex()}")
            with temporary_path.open("xb") as stream:
                if target.exists():
                    _copy_permissions(target, temporary_path)
                stream.write(data)
                stream.flush()
                os.fsync(stream.fileno())
        for target, temporary_path in temporary_paths.items():
            temporary_path.replace(target)
    finally:
        for temporary_path in temporary_paths.values():
            temporary_path.unlink(missing_ok=True)


def _copy_permissions(original: Path, temporary_path: Path) -> None:
    shutil.copymode(original, temporary_path)
    if hasattr(os, "chown"):
        with suppress(PermissionError):
            os.chown(temporary_path, original.stat().st_uid, original.stat().st_gid)
