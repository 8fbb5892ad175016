"""Read and write files at local paths and at any URL that fsspec knows, such as `gs://` and `s3://`.

A missing file raises `FileNotFoundError`, and a local one that cannot be opened `PermissionError` or the like. Any
other failure raises `StorageError`, whatever its type was, so that no caller can mistake it for bad or absent data.
"""

import errno
import io
import os
import posixpath
import stat
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, cast

import fsspec
from fsspec import AbstractFileSystem

from owsmith.schemas.errors import StorageError, UserError, error_cause

StrPath = str | os.PathLike[str]
Paths = StrPath | Sequence[StrPath]

TEMPORARY_SUFFIX = ".draft"  # the suffix of a file that is being written, or whose writer was killed
_NOT_FOUND_ERRNOS = (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP)
_SINGLE_FILE_ERRNOS = (errno.EACCES, errno.EPERM, errno.EISDIR)


def absolute(path: StrPath) -> str:
    """Return an absolute path or a URL, which means the same to every worker."""
    text = os.fspath(path)
    return text.rstrip("/") if "://" in text else Path(os.path.abspath(os.path.expanduser(text))).as_posix()


def path_list(paths: Paths) -> list[str]:
    """Turn one path, or a sequence of paths, into a list of strings."""
    if isinstance(paths, str | os.PathLike):
        return [os.fspath(paths)]
    return [os.fspath(path) for path in paths]


def absolute_paths(paths: Paths) -> list[str]:
    """Return the paths as absolute paths, in order and without repeats."""
    return list(dict.fromkeys(map(absolute, path_list(paths))))


def existing_paths(paths: Paths, what: str) -> list[str]:
    """Return `absolute_paths(paths)`. Raise `UserError`, which calls it `what`, for one that does not exist."""
    found = absolute_paths(paths)
    for path in found:
        if not exists(path):
            raise UserError(f"The {what} {path} does not exist: check the path.")
    return found


def locate(path: str) -> tuple[AbstractFileSystem, str]:
    """Return a path's fsspec file system, and the path within it.

    Video titles contain `[`, `*` and `::`, so these are never read as globs or as chained URLs.
    """
    protocol = path.partition("://")[0] if "://" in path else "file"
    try:
        fs = fsspec.filesystem(protocol, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise UserError(f"{path} cannot be opened: install the `gcs` extra for gs://, or `s3` for s3://.") from error
    return fs, fs._strip_protocol(path)


def join(folder: str, *names: str) -> str:
    return posixpath.join(folder, *names)


def _storage_error(path: str, error: Exception) -> StorageError:
    cause = error_cause(error) or type(error).__name__
    failure = StorageError(f"The storage failed at {path} ({cause:.300})")
    failure.errno = getattr(error, "errno", None)
    return failure


@contextmanager
def _accessing(path: str) -> Iterator[tuple[AbstractFileSystem, str]]:
    """Yield the file system and the path within it, and turn the block's failures into `StorageError`."""
    fs, fs_path = locate(path)
    try:
        yield fs, fs_path
    except FileNotFoundError, StorageError:
        raise
    except Exception as error:
        # An object store raises PermissionError for an expired token, so only a local error concerns the file itself.
        if "://" not in path:
            if isinstance(error, OSError) and error.errno in _NOT_FOUND_ERRNOS:
                raise FileNotFoundError(error.errno, error.strerror, error.filename) from error
            if isinstance(error, ValueError) or getattr(error, "errno", None) in _SINGLE_FILE_ERRNOS:
                raise
        raise _storage_error(path, error) from error


def _file_type(path: str) -> str | None:
    """Return `file`, `directory` or `other`, or None if nothing is there.

    fsspec's own `exists` and `isfile` are not used, because they return False on any error.
    """
    try:
        with _accessing(path) as (fs, fs_path):
            if "://" in path:
                return str(fs.info(fs_path)["type"])
            mode = os.stat(fs_path).st_mode
    except FileNotFoundError, ValueError:  # ValueError is for an invalid file name
        return None
    if stat.S_ISREG(mode):
        return "file"
    return "directory" if stat.S_ISDIR(mode) else "other"


def exists(path: str) -> bool:
    return _file_type(path) is not None


def is_file(path: str) -> bool:
    """Return whether a path is a regular file. Devices and pipes are not."""
    return _file_type(path) == "file"


def is_file_above(path: str, readable: str) -> bool:
    """Return `is_file(path)` for a path above `readable`, or False if the user has no permission to look there.

    An object store reports an expired token with the same error. So a denial counts only if it comes again while
    `readable` can still be accessed.
    """
    for _ in range(2):
        try:
            return is_file(path)
        except OSError as error:
            # gcsfs reports a 403 as a plain OSError.
            is_denied = isinstance(error.__cause__ or error, PermissionError) or "Forbidden" in str(error)
            if not is_denied:
                raise
            exists(readable)
    return False


def is_folder(path: str) -> bool:
    return _file_type(path) == "directory"


def file_info(path: str) -> dict[str, Any]:
    """Return fsspec's `info` (size, type, times) for a file, following links."""
    with _accessing(real_path(path)) as (fs, fs_path):
        return dict(fs.info(fs_path))


def file_fingerprint(path: str) -> str:
    """Return a string that changes when the file does: its size and its ETag or time. The file is not read."""
    info = file_info(path)
    version_keys = ("ETag", "etag", "mtime", "LastModified", "updated", "created")
    version = next((info[key] for key in version_keys if key in info), "")
    return f"{info['size']}:{version}"


def _links_to_folder(path: str) -> bool:
    try:
        return is_folder(path)
    except PermissionError:  # it is then listed as a file, and goes to the ledger as one that cannot be opened
        return False


def list_folder(folder: str) -> tuple[list[str], list[str]]:
    """Return the sorted names of a folder's sub-folders, and those of its files. Links are followed."""
    with _accessing(folder) as (fs, fs_path):
        entries = fs.ls(fs_path, detail=True)
    folders, files = list[str](), list[str]()
    for entry in entries:
        path = entry["name"].rstrip("/")
        if path == fs_path:
            continue
        if entry["type"] == "directory" or (entry.get("islink") and _links_to_folder(path)):
            folders.append(posixpath.basename(path))
        else:
            files.append(posixpath.basename(path))
    return sorted(folders), sorted(files)


def folder_bytes(folder: str) -> int:
    """Return the total size of the files in a folder, without its sub-folders."""
    with _accessing(folder) as (fs, fs_path):
        return sum(entry["size"] for entry in fs.ls(fs_path, detail=True) if entry["type"] == "file")


def real_path(path: str) -> str:
    """Resolve the links in a local path. A URL is returned as it is."""
    return path if "://" in path else os.path.realpath(path)


def walk(
    folder: str, ancestors: frozenset[str] = frozenset(), denied: list[str] | None = None
) -> Iterator[tuple[str, list[str], list[str]]]:
    """Yield `(folder, sub-folder names, file names)` from the top down, like `os.walk`.

    It skips hidden folders, link cycles, and the sub-folders that the caller removes from the list. Given `denied`, it
    also skips the local folders that it may not read, such as `lost+found`, and adds their paths to that list.
    """
    real = real_path(folder)
    if real in ancestors:
        return
    try:
        folders, files = list_folder(folder)
    except PermissionError:
        if denied is None:
            raise
        denied.append(folder)
        return
    yield folder, folders, files
    for name in folders:
        if not name.startswith("."):
            yield from walk(join(folder, name), ancestors | {real}, denied)


class _CheckedReader(io.BufferedIOBase):
    """A file whose read failures are `StorageError`s.

    tarfile, FFmpeg and Arrow may swallow such an error, so it is raised again when the `with` block ends.
    """

    def __init__(self, path: str, file: BinaryIO) -> None:
        self._path, self._file = path, file
        self._failure: StorageError | None = None

    def read(self, size: int | None = -1) -> bytes:
        try:
            return self._file.read(-1 if size is None else size)
        except MemoryError, OverflowError:  # a damaged header asked for too much
            raise
        except Exception as error:
            self._failure = _storage_error(self._path, error)
            raise self._failure from error

    read1 = read

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def tell(self) -> int:
        return self._file.tell()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._file.close()
        self.close()
        if self._failure and (error_type is None or issubclass(error_type, Exception)):
            raise self._failure


def open_to_read(path: str, read_ahead: bool = True) -> BinaryIO:
    """Open a binary file for reading in a `with` block.

    An object store prefetches megabytes. Pass `read_ahead=False` if the reader requests exactly the ranges it needs.
    """
    options = {} if read_ahead else {"cache_type": "none"}
    with _accessing(path) as (fs, fs_path):
        return cast(BinaryIO, _CheckedReader(path, fs.open(fs_path, "rb", **options)))


def _make_parent(fs: AbstractFileSystem, fs_path: str) -> None:
    if "file" in fs.protocol:  # object stores have no folders, and `makedirs` would try to create a bucket
        fs.makedirs(posixpath.dirname(fs_path), exist_ok=True)


class _CheckedWriter(io.RawIOBase):
    """A file in an object store, whose write failures are `StorageError`s."""

    def __init__(self, path: str, file: BinaryIO) -> None:
        self._path, self._file = path, file

    def write(self, content: Any) -> int:
        try:
            return self._file.write(content)
        except Exception as error:
            raise _storage_error(self._path, error) from error

    def tell(self) -> int:
        return self._file.tell()

    def writable(self) -> bool:
        return True


@contextmanager
def open_to_write(path: str) -> Iterator[BinaryIO]:
    """Open a binary file for atomic writing.

    The file appears whole or not at all, so a task that fails, or runs twice at once, corrupts nothing.
    """
    fs, fs_path = locate(path)
    _make_parent(fs, fs_path)
    if "file" in fs.protocol:
        temporary_path = posixpath.join(posixpath.dirname(fs_path), f".{uuid.uuid4().hex}{TEMPORARY_SUFFIX}")
        try:
            with open(temporary_path, "wb") as local:
                yield local
            os.replace(temporary_path, fs_path)
        finally:
            Path(temporary_path).unlink(missing_ok=True)
        return
    with _accessing(path):
        file = fs.open(fs_path, "wb", autocommit=False)
    try:
        yield cast(BinaryIO, _CheckedWriter(path, file))
        with _accessing(path):
            file.close()
    except BaseException:
        with suppress(Exception):
            file.close()
        with suppress(Exception):
            file.discard()
        raise
    with _accessing(path):
        file.commit()


def read_bytes(path: str) -> bytes:
    with open_to_read(path) as file:
        return file.read()


def write_bytes(path: str, content: bytes) -> None:
    if "://" in path:  # one request, where `open_to_write` makes the three of a multipart upload
        with _accessing(path) as (fs, fs_path):
            fs.pipe_file(fs_path, content)
        return
    with open_to_write(path) as file:
        file.write(content)


def fsync(*paths: Path) -> None:
    """Call `fsync` on local files and folders, so that they survive a power loss."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def move(source: str, target: str) -> None:
    with _accessing(target) as (fs, fs_path):
        _make_parent(fs, fs_path)
        fs.mv(locate(source)[1], fs_path)


def remove_file(path: str) -> None:
    """Remove a file if it exists."""
    with suppress(FileNotFoundError), _accessing(path) as (fs, fs_path):
        fs.rm_file(fs_path)


def remove_empty_folders(folder: str, up_to: str) -> None:
    """Remove a folder if it is empty, and likewise its parents below `up_to`."""
    if folder != up_to and exists(folder) and list_folder(folder) == ([], []):
        with _accessing(folder) as (fs, fs_path):
            fs.rmdir(fs_path)
        remove_empty_folders(posixpath.dirname(folder), up_to)


def remove_tree(folder: str) -> None:
    """Remove a folder with all its contents, if it exists."""
    if exists(folder):
        with _accessing(folder) as (fs, fs_path):
            fs.rm(fs_path, recursive=True)
