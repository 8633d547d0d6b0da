"""Paths, settings files and header rows. A path is represented by its string."""

import configparser
import json
import posixpath
import re
import tomllib
from collections.abc import Callable, Hashable
from contextlib import suppress
from pathlib import PurePosixPath

lazy import yaml

from auditor.interpreter import access, indexing, iteration, strings, text_cells
from auditor.interpreter.column_sampling import MAX_NAMED_COLUMNS
from auditor.interpreter.interpreter import Interpreter
from auditor.interpreter.values import (
    Dictionary,
    LibraryObject,
    Value,
    box_value,
    build_sequence,
)
from auditor.ir import tables
from auditor.ir.builder import build_constant, build_document, build_input
from auditor.ir.events import Use
from auditor.ir.graph import get_string_constant, is_call_to, walk_through
from auditor.ir.nodes import FALSE, NONE, TRUE, ZERO, ConstantNode, Node
from auditor.ir.operations import Op
from auditor.stubs.registry import Call, register_stub

# Bounds the expansion of YAML aliases. A settings file of the largest accepted size has fewer values.
_MAX_SETTINGS_VALUES = 50_000
# With one of these options, the first row of a file does not give the names of the frame's columns.
_HEADER_OPTIONS = frozenset(
    {"**", "names", "skiprows", "comment", "chunksize", "skipinitialspace", "skip_header"}
)


def get_path(interpreter: Interpreter, value: Value | None) -> str | None:
    """Return the constant path of `value`. Of `sys.argv[1] if ... else "data.csv"`, that is the default."""
    if isinstance(value, LibraryObject) and value.kind == "file":
        value = value.slots["path"]
    node = interpreter.to_node(value or NONE)
    if is_call_to(node, "path"):
        parts = [get_path(interpreter, part) for part in node.args]
        return posixpath.join(*filter(None, parts)) if all(parts) else None
    options = {part for part in _iter_branches(node) if get_string_constant(part)}
    return get_string_constant(options.pop()) if len(options) == 1 else None


def _iter_branches(node: Node) -> list[Node]:
    return [part for part in walk_through(node, {Op.WHERE}) if part.op is not Op.WHERE]


@register_stub("pathlib", "Path PurePath PosixPath cwd")
@register_stub("os", "join getcwd")
@register_stub("text", "joinpath")
def _join_paths(call: Call) -> Node:
    return strings.join_paths([call.interpreter.to_node(part) for part in call.args])


@register_stub("os", "abspath realpath normpath expanduser fspath")
@register_stub("text", "resolve absolute expanduser as_posix")
def _normalize_path(call: Call) -> Node:
    return call.first_node


@register_stub("attribute", "parent parents stem suffix")
@register_stub("os", "dirname")
@register_stub("text", "with_name with_suffix")
def _get_path_part(call: Call) -> Value | None:
    text, arguments = get_string_constant(call.first_node), [call.get_constant(1)] * (len(call.args) > 1)
    if text is None:
        return None
    path = PurePosixPath(text)
    if call.name == "parents":
        return build_sequence(build_constant(str(parent)) for parent in path.parents)
    if call.name in ("parent", "dirname"):
        return build_constant(str(path.parent) if path.name not in ("", "..") else posixpath.join(text, ".."))
    with suppress(TypeError, ValueError):
        part = getattr(path, call.name)
        return build_constant(str(part(*arguments) if callable(part) else part))
    return None


@register_stub("builtin", "open")
@register_stub("io", "open")
@register_stub("text", "open read_text read_bytes")
@register_stub("method", "open read_text read_bytes")
def _open_file(call: Call) -> Value:
    """Return an object that stands for the file and for its content, which is read only by a parser."""
    encoding = call.get_constant(None, "encoding")
    return LibraryObject("file", path=call.get_node(0, "file"), encoding=encoding)


@register_stub("file", "read decode")
def _read_file(call: Call) -> Value:
    return call.receiver


def _read_settings(call: Call, source: Value, *, is_path: bool) -> str | None:
    interpreter = call.interpreter
    if not (is_path or isinstance(source, LibraryObject)):
        return get_string_constant(interpreter.to_node(source))
    path = get_path(interpreter, source)
    text = interpreter.data_files.read_settings(path) if path else None
    interpreter.column_sampler.add_text(text or "")
    return text


def _load_settings(call: Call, parse: Callable[[str], object], *, is_path: bool = False) -> Value:
    source = call.get_argument(0, "fp", "s", "stream", "f") or NONE
    text = _read_settings(call, source, is_path=is_path)
    with suppress(ValueError, RecursionError):
        if text is not None:
            return _convert_settings(parse(text), iter(range(_MAX_SETTINGS_VALUES)).__next__)
    return build_document()


def _convert_settings(document: object, count_value: Callable[[], int]) -> Value:
    try:
        count_value()
    except StopIteration:
        raise ValueError(f"more than {_MAX_SETTINGS_VALUES} values") from None
    if isinstance(document, dict):
        items = {key: box_value(_convert_settings(value, count_value)) for key, value in document.items()}
        return Dictionary(items, is_literal=True)
    if isinstance(document, list):
        is_data = len(document) > tables.MAX_COLUMNS and not all(isinstance(item, str) for item in document)
        return (
            build_input()
            if is_data
            else build_sequence([_convert_settings(item, count_value) for item in document])
        )
    return build_constant(document) if isinstance(document, str | int | float | None) else build_input()


@register_stub("json", "load loads")
def _load_json(call: Call) -> Value:
    return build_input() if "object_hook" in call.keywords else _load_settings(call, json.loads)


@register_stub("tomllib", "load loads")
@register_stub("tomli", "load loads")
@register_stub("toml", "load loads")
def _load_toml(call: Call) -> Value:
    return _load_settings(call, tomllib.loads, is_path=call.name == "load")


@register_stub("yaml", "load safe_load full_load")
def _load_yaml(call: Call) -> Value:
    return _load_settings(call, _parse_yaml)


def _parse_yaml(text: str) -> object:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise ValueError(str(error)) from error


@register_stub("configparser", "ConfigParser RawConfigParser")
def _create_config_parser(_: Call) -> Value:
    return LibraryObject("config parser", texts=(), sections=build_document())


@register_stub("config parser", "read read_file read_string")
def _read_ini(call: Call) -> Value:
    slots, parser = call.receiver.slots, configparser.ConfigParser()
    texts = (*slots["texts"], _read_settings(call, call.get_argument(1) or NONE, is_path=call.name == "read"))
    if "optionxform" in slots:
        parser.optionxform = str  # type: ignore[assignment]
    sections: Value = build_document()
    with suppress(configparser.Error):
        if None not in texts:
            for text in filter(None, texts):
                parser.read_string(text)
            sections = Dictionary(
                {
                    name: Dictionary({key: build_constant(value) for key, value in section.items()})
                    for name, section in parser.items()
                }
            )
    call.interpreter.heap.write(call.receiver, "texts", texts)
    call.interpreter.heap.write(call.receiver, "sections", sections)
    return build_input()


@register_stub("config parser", "__getitem__ get getint getfloat getboolean items options")
def _get_ini_section(call: Call) -> Value | None:
    section = access.get_item(
        call.interpreter, call.receiver.slots["sections"], call.get_argument(1, "section") or NONE
    )
    if call.name == "__getitem__":
        return section
    if not isinstance(section, Dictionary):
        return None
    if call.name in ("items", "options"):
        return access.call_method(call.interpreter, section, "items" if call.name == "items" else "keys")
    return _get_ini_value(call.with_arguments(section, *call.args[2:]))


@register_stub("Dictionary", "getint getfloat getboolean")
def _get_ini_value(call: Call) -> Value | None:
    section, key = access.to_mapping(call.interpreter, call.args[0]), call.get_constant(1, "option")
    stored = section.get(key) or section.get(str(key).lower())
    if not isinstance(stored, ConstantNode):
        return call.get_argument(2, "fallback") if isinstance(key, str) else None
    converters: dict[str, Callable[[str], Hashable]] = {
        "get": str,
        "getint": int,
        "getfloat": float,
        "getboolean": lambda text: configparser.ConfigParser.BOOLEAN_STATES[text.lower()],
    }
    with suppress(ValueError, KeyError):
        return build_constant(converters[call.name](str(stored.value)))
    return None


def _read_header(call: Call, source: Value | None, delimiter: object) -> list[str] | None:
    """Return the column names in the header row of `source`, or `None` if they cannot be determined."""
    interpreter, path = call.interpreter, get_path(call.interpreter, source)
    encoding = (
        source.slots.get("encoding")
        if isinstance(source, LibraryObject)
        else call.get_constant(None, "encoding")
    )
    if not (path and interpreter.assumptions.reads_headers and isinstance(delimiter, str)):
        return None
    fields = (
        interpreter.data_files.read_header(path, delimiter=delimiter, encoding=str(encoding or "utf-8")) or []
    )
    names = [field or f"Unnamed: {index}" for index, field in enumerate(fields)]
    # A single column suggests another delimiter, and pandas renames duplicates.
    return names if 1 < len(names) == len(set(names)) <= MAX_NAMED_COLUMNS else None


def build_file_frame(interpreter: Interpreter, names: list[str]) -> Node:
    interpreter.assumptions.header_columns.update(names)
    data = build_input(is_frame=True)
    return tables.build_table("frame", {name: tables.select_column(data, name) for name in names})


@register_stub("pandas", "read_csv read_table")
def _read_delimited_file(call: Call) -> Node | None:
    options = {name: value for name, value in call.keywords.items() if value is not NONE or name == "header"}
    if options.get("header", ZERO) is not ZERO or not _HEADER_OPTIONS.isdisjoint(options):
        return None
    default_delimiter = build_constant("," if call.name == "read_csv" else "\t")
    delimiter = get_string_constant(call.get_node(1, "sep", "delimiter", default=default_delimiter))
    names = _read_header(call, call.get_argument(0, "filepath_or_buffer"), delimiter)
    if names and "usecols" in options:
        names = _resolve_columns(call, names, "usecols")
    if names and options.get("index_col", FALSE) is not FALSE:
        index_columns = _resolve_columns(call, names, "index_col")
        names = index_columns and [name for name in names if name not in index_columns]
    return build_file_frame(call.interpreter, names) if names else None


def _resolve_columns(call: Call, names: list[str], keyword: str) -> list[str] | None:
    """Return those of `names` that the argument `keyword` selects by name or position, or `None`."""
    by_position: dict[Hashable, Hashable] = dict(enumerate(names))
    keys = map(tables.convert_node_to_key, tables.flatten_columns(call.get_node(None, keyword)))
    selected = {by_position.get(key, key) for key in keys}
    return [name for name in names if name in selected] if selected <= set(names) else None


@register_stub("numpy", "genfromtxt")
def _read_structured_array(call: Call) -> Node | None:
    call.interpreter.has_structured_arrays |= call.get_node(None, "names") is not NONE
    if call.get_node(None, "names") is not TRUE or not (_HEADER_OPTIONS - {"names"} | {"usecols"}).isdisjoint(
        call.keywords
    ):
        return None
    names = _read_header(call, call.get_argument(0, "fname"), call.get_constant(None, "delimiter"))
    # NumPy rewrites any other name.
    is_verbatim = names and all(re.fullmatch(r"\w+", name) for name in names)
    return build_file_frame(call.interpreter, names) if names and is_verbatim else None


@register_stub("attribute", "dtype")
def _get_structured_dtype(call: Call) -> Value | None:
    content = call.first_node
    if content.op is Op.INPUT and call.interpreter.has_structured_arrays:
        content = call.interpreter.assumptions.complete_record_fields(content)
    if tables.get_kind(content) != "frame" or not tables.is_closed(content):
        return None
    return LibraryObject(
        "dtype", names=build_sequence(map(build_constant, tables.get_columns(content)), is_tuple=True)
    )


@register_stub("csv", "DictReader")
def _read_records(call: Call) -> Value:
    delimiter = call.get_constant(None, "delimiter") if "delimiter" in call.keywords else ","
    has_header = call.get_argument(1, "fieldnames") is None
    names = _read_header(call, call.get_argument(0, "f"), delimiter) if has_header else None
    frame = build_file_frame(call.interpreter, names) if names else build_input(is_frame=True)
    frame = call.interpreter.assumptions.complete_record_fields(frame)
    columns = tables.map_columns(frame, text_cells.build_text_cell)
    return iteration.build_records(call.interpreter, columns)


@register_stub("method", "strip lstrip rstrip lower upper")
def _normalize_text_cell(call: Call) -> Node | None:
    return call.first_node if text_cells.is_text_cell(call.first_node) else None


@register_stub("csv", "writer DictWriter")
def _create_csv_writer(call: Call) -> Value:
    writer = LibraryObject("csv writer")
    # Another program reads the rows.
    call.interpreter.emit(Use, writer.created_at)
    return writer


@register_stub("csv writer", "writerow")
def _write_csv_row(call: Call) -> Value:
    writer, *rows = call.args
    assert isinstance(writer, LibraryObject)
    for row in rows:
        indexing.emit_record(call.interpreter, writer, row)
    return NONE
