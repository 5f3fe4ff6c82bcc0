"""Reading and writing versioned JSON files. Reading checks each value's type, and executes nothing."""

import codecs
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

from ratewright.core.errors import DataError
from ratewright.io.atomic_writes import PathLike, write_text

MAX_BYTES = 2 << 30
_DAMAGED_FILE_ERRORS = (
    OSError,
    ValueError,
    TypeError,
    LookupError,
    ArithmeticError,
    RecursionError,
    MemoryError,
)

T = TypeVar("T")


class Record(msgspec.Struct, forbid_unknown_fields=True):
    """The base class of a saved file's JSON objects."""


def decode_record(content: Any, record_type: type[T]) -> T:
    """Validate parsed JSON against `record_type`, and convert it."""
    # Only the lax mode reads the strings 'inf', '-inf' and 'nan' as floats.
    return msgspec.convert(content, record_type, strict=False)


def convert_to_json_types(value: Any) -> Any:
    """Convert to JSON types. Infinities and NaN, which JSON lacks, become 'inf', '-inf' and 'nan'."""
    if isinstance(value, Record | np.ndarray | np.generic):
        value = _to_builtins(value)
    if isinstance(value, Mapping):
        return {key: convert_to_json_types(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [convert_to_json_types(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def write_record(
    path: PathLike, kind: str, version: int, content: dict[str, Any], inputs: Iterable[PathLike] = ()
) -> None:
    """Write `content` atomically under a format name and version, unless `path` is one of the `inputs`."""
    document = {"format": f"ratewright {kind}", "version": version, **_to_builtins(content)}
    write_text(path, _format_json(document) + "\n", inputs)


def check_file(path: PathLike, max_bytes: int) -> None:
    """Raise DataError unless `path` is a file of at most `max_bytes`."""
    file = Path(path).expanduser()
    if not file.is_file():
        raise DataError(f"Cannot read {path}: there is no such file. Check its name and directory.")
    if file.stat().st_size > max_bytes:
        raise DataError(
            f"{path} is above the limit of {max_bytes >> 20:,} MiB. Check that it is the right file."
        )


@contextmanager
def open_record(path: PathLike, kind: str, version: int) -> Iterator[dict[str, Any]]:
    """Yield a saved file's parsed content. An error in the block becomes a DataError that names the file."""
    try:
        check_file(path, MAX_BYTES)
        content = msgspec.json.decode(Path(path).expanduser().read_bytes().removeprefix(codecs.BOM_UTF8))
        format_name = str(content.get("format")) if isinstance(content, dict) else ""
        if format_name != f"ratewright {kind}":
            actual = f"a {format_name}" if format_name.startswith("ratewright ") else "something else"
            raise DataError(
                f"{path} is not a saved ratewright {kind}, but {actual[:60]}. Read a model with rw.load, "
                "and a tariff with rw.Tariff.read."
            )
        if msgspec.convert(content["version"], int) > version:
            raise DataError(
                f"{path} has format version {content['version']}, and this release reads up to {version}. "
                "Upgrade ratewright."
            )
        yield content
    except DataError:
        raise
    except _DAMAGED_FILE_ERRORS as error:
        detail = f"it lacks {error}" if isinstance(error, KeyError) else str(error) or type(error).__name__
        raise DataError(
            f"{path} is not a valid saved ratewright {kind}: {detail[:300]}. Save it again."
        ) from error


def _to_builtins(value: Any) -> Any:
    # msgspec passes subclasses of str, and numpy's arrays and scalars, to the hook.
    return msgspec.to_builtins(
        value, enc_hook=lambda item: str(item) if isinstance(item, str) else item.tolist()
    )


def _format_json(value: Any, indent: str = "") -> str:
    """Format JSON with one line for each key, and each list of scalars on one line."""
    item_indent = indent + " "
    if isinstance(value, dict) and value:
        lines = [
            f"{item_indent}{json.dumps(key, ensure_ascii=False)}: {_format_json(item, item_indent)}"
            for key, item in value.items()
        ]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list | tuple) and value and isinstance(value[0], dict | list | tuple):
        lines = [item_indent + _format_json(item, item_indent) for item in value]
        return "[\n" + ",\n".join(lines) + f"\n{indent}]"
    # msgspec formats numbers much faster than json, but it writes null for those that are not finite.
    is_numeric_list = isinstance(value, list | tuple) and value and isinstance(value[0], float)
    if is_numeric_list and b"null" not in (text := msgspec.json.encode(value)):
        return text.decode().replace(",", ", ")
    return json.dumps(convert_to_json_types(value), ensure_ascii=False)
