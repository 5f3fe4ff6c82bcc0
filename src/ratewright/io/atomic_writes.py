"""Atomic writing of files, so that a failure leaves existing files unchanged."""

import os
import re
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ratewright.core.errors import DataError

PathLike = str | os.PathLike[str]

_WINDOWS_DEVICE_NAMES = [
    "con",
    "prn",
    "aux",
    "nul",
    *(f"{port}{n}" for port in ("com", "lpt") for n in range(10)),
]
_MAX_STEM_LENGTH = 60
_MAX_NAME_NUMBER = 9999


def is_input(path: PathLike, inputs: Iterable[PathLike]) -> bool:
    """Return whether `path` is one of `inputs`, under any name."""
    for input_path in inputs:
        with suppress(OSError):  # One of them is absent, or is a device such as Windows' CON.
            if Path(path).expanduser().samefile(Path(input_path).expanduser()):
                return True
    return False


def check_not_input(path: PathLike, inputs: Iterable[PathLike]) -> None:
    """Raise a DataError if the output `path` is one of `inputs`, under any name."""
    if is_input(path, inputs):
        raise DataError(f"{path} is an input, and writing there would destroy it. Choose another name.")


@contextmanager
def write_atomically(path: PathLike, inputs: Iterable[PathLike] = ()) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only if the block succeeds."""
    check_not_input(path, inputs)
    target = _resolve_target(path)
    temporary_path = _make_temporary_path(target)
    try:
        with _translate_write_errors(path):
            temporary_path.touch()
            yield temporary_path
            _sync_temporary_file(temporary_path, target)
            temporary_path.replace(target)
    finally:
        _delete_temporary_file(temporary_path)


def replace_files(contents: Mapping[Path, bytes], obsolete_paths: Sequence[Path]) -> None:
    """Write `contents` and delete `obsolete_paths` as one transaction: an exception changes no file.

    The first of `contents` is removed first and installed last, so if the process is killed between two
    renames, that file is absent and does not describe a mixture of old and new files.
    """
    with ExitStack() as cleanup:
        temporary_paths = {}
        for path, content in contents.items():
            target = _resolve_target(path)
            temporary_paths[target] = _make_temporary_path(target)
            cleanup.callback(_delete_temporary_file, temporary_paths[target])
            with _translate_write_errors(path):
                temporary_paths[target].write_bytes(content)
                _sync_temporary_file(temporary_paths[target], target)
        backups = {}
        with ExitStack() as rollback:
            for target in [*temporary_paths, *obsolete_paths]:
                with _translate_write_errors(target):
                    if target.exists():
                        backups[target] = target.replace(_make_temporary_path(target))
                        rollback.callback(backups[target].replace, target)
            for target, temporary_path in reversed(temporary_paths.items()):
                with _translate_write_errors(target):
                    temporary_path.replace(target)
                rollback.callback(_delete_temporary_file, target)
            rollback.pop_all()
        for backup in backups.values():
            _delete_temporary_file(backup)


def _resolve_target(path: PathLike) -> Path:
    try:
        target = Path(path).expanduser().resolve()
        is_regular_file = target.is_file() or not target.exists()
    except OSError as error:
        raise DataError(
            f"Cannot write {path}: {error.strerror}. Choose another name or directory."
        ) from error
    if not is_regular_file:
        raise DataError(f"Cannot write {path}: it is not an ordinary file. Give the name of a file.")
    return target


def _make_temporary_path(target: Path) -> Path:
    return target.with_name(f".{secrets.token_hex(6)}{''.join(target.suffixes[-2:])}")


def _delete_temporary_file(path: Path) -> None:
    with suppress(OSError):  # Windows will not delete a file that is read-only.
        if not path.is_symlink():
            path.chmod(stat.S_IREAD | stat.S_IWRITE)
    with suppress(OSError):  # It is gone already, or a failure here would hide the one that matters.
        path.unlink()


def _sync_temporary_file(temporary_path: Path, target: Path) -> None:
    """Flush `temporary_path` to disk, and give it the permissions of `target`."""
    with temporary_path.open("rb+") as written:
        os.fsync(written.fileno())
    if target.exists():
        shutil.copymode(target, temporary_path)


@contextmanager
def _translate_write_errors(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(
            f"Cannot write {path}: {error.strerror or error}. Check that its directory exists, has space "
            "and can be written to, that the file is not read-only, and that no other program has it open."
        ) from error


def write_text(path: PathLike, text: str, inputs: Iterable[PathLike] = ()) -> None:
    """Write `text` atomically as UTF-8, unless `path` is one of `inputs`."""
    with write_atomically(path, inputs) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="\n")


def make_safe_names(names: Iterable[str], reserved: Sequence[str], max_length: int) -> dict[str, str]:
    """Map `names` to valid file or sheet names that differ, ignoring case, from each other and `reserved`."""
    used_names = {name.casefold() for name in reserved}
    safe_names = {}
    for name in names:
        stem = re.sub(r"[^\w.-]+", "_", name.replace(":", "_by_")).strip("_.-")
        stem = stem[: max_length - len(f"_{_MAX_NAME_NUMBER}")] or "table"
        candidates = (f"{stem}_{number}" if number > 1 else stem for number in range(1, _MAX_NAME_NUMBER + 1))
        safe_names[name] = next(
            candidate for candidate in candidates if candidate.casefold() not in used_names
        )
        used_names.add(safe_names[name].casefold())
    return safe_names


def make_file_stems(names: Iterable[str], *reserved: str) -> dict[str, str]:
    """Map `names` to distinct file stems, none of which is in `reserved` or names a Windows device."""
    return make_safe_names(names, [*reserved, *_WINDOWS_DEVICE_NAMES], _MAX_STEM_LENGTH)


def make_directory(directory: PathLike) -> None:
    """Create `directory` and its parents, if they do not exist."""
    try:
        Path(directory).expanduser().mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DataError(
            f"Cannot make the directory {directory}: {error.strerror}. Choose another."
        ) from error
