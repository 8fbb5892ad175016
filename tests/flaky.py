"""Storage that fails once, with the exceptions that s3fs, gcsfs and a disk really raise."""

import errno
import os
from contextlib import contextmanager

import fsspec
import pytest
from botocore.exceptions import ClientError, EndpointConnectionError, ReadTimeoutError
from fsspec.exceptions import FSTimeoutError
from fsspec.implementations.local import LocalFileOpener, LocalFileSystem
from gcsfs.retry import ChecksumError, validate_response
from google.auth.exceptions import RefreshError
from s3fs.errors import translate_boto_error


def _from_s3(code):
    return translate_boto_error(ClientError({"Error": {"Code": code, "Message": code}}, "GetObject"))


def _from_gcs(status):
    with pytest.raises(Exception) as raised:
        validate_response(status, b"invalid" if status == 400 else b'{"error": {"code": %d}}' % status, "b/o")
    return raised.value


STORE_ERRORS = {
    **{code: lambda code=code: _from_s3(code) for code in ("ExpiredToken", "RequestTimeout", "SlowDown", "400", "Odd")},
    **{f"gcs {status}": lambda status=status: _from_gcs(status) for status in (400, 401, 403, 429, 502)},
    "no connection": lambda: EndpointConnectionError(endpoint_url="store"),
    "read timeout": lambda: ReadTimeoutError(endpoint_url="store"),
    "fsspec timeout": FSTimeoutError,
    "checksum": ChecksumError,
    "credentials": RefreshError,
}


def disk_error():
    return OSError(errno.EIO, os.strerror(errno.EIO))


class Store(LocalFileSystem):
    """`store:///tmp/x` is the folder /tmp/x, by the code that serves an object store."""

    protocol = "store"

    def __init__(self, **options):
        super().__init__(auto_mkdir=True, **options)

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(str(path).removeprefix("store://"))

    def mv(self, source, target):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        super().mv(source, target)


fsspec.register_implementation("store", Store, clobber=True)


@contextmanager
def failing(error, at=1, where=lambda call, path: True):
    """Raise `error()` from the `at`th call to storage that `where` accepts. Yield the list of those calls."""
    calls = []

    def fallible(name, function, path_of):
        def call(self, *arguments, **options):
            path = path_of(self, *arguments)
            if isinstance(path, str) and where(name, path):
                calls.append((name, path))
                if len(calls) == at:
                    raise error()
            return function(self, *arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("info", "ls", "_open", "mv", "rm_file"):
            patch.setattr(
                LocalFileSystem, name, fallible(name, getattr(LocalFileSystem, name), lambda _, path, *__: path)
            )
        for name in ("read", "write"):
            patch.setattr(
                LocalFileOpener, name, fallible(name, getattr(LocalFileOpener, name), lambda file, *_: file.path)
            )
        yield calls
