"""Renders a patch as a unified diff of the file's bytes, which `git apply` and `patch -p1` accept."""

import difflib
import io
import os
from pathlib import PurePath


def render_diff(path: str, before: bytes, after: bytes) -> bytes:
    name = os.fsencode(PurePath(path).as_posix().lstrip("/"))
    old_lines, new_lines = (io.BytesIO(data).readlines() for data in (before, after))
    # A tab terminates a file name that contains spaces.
    suffix = b"\t" if b" " in name else b""
    lines = difflib.diff_bytes(
        difflib.unified_diff, old_lines, new_lines, b"a/" + name + suffix, b"b/" + name + suffix
    )
    return b"".join(
        line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines
    )
