"""Read and write evidence files, and the work files of recordings that are carried over."""

import gzip
import logging
import zlib
from collections.abc import Callable

import av
import msgspec

from owsmith.io import storage
from owsmith.pipeline.ingest.archives import recording_fingerprint
from owsmith.schemas.errors import BadRecording, error_cause
from owsmith.schemas.evidence import EVIDENCE_VERSION, Evidence
from owsmith.schemas.reasons import Reason
from owsmith.schemas.recording import Failure, Fault, Recording
from owsmith.schemas.selection import Carried, Measured

_log = logging.getLogger(__name__)
# These come of odd input meeting our code; a full disk, too little memory or a lost GPU stops the job.
ERRORS_FROM_ODD_INPUT = (
    av.FFmpegError,
    ValueError,
    LookupError,
    ArithmeticError,
    TypeError,
    AttributeError,
    AssertionError,
)
_UNREADABLE = (FileNotFoundError, gzip.BadGzipFile, EOFError, zlib.error, ValueError, msgspec.DecodeError)
_MAX_FILES_PROBED = 64

_DECODER = msgspec.json.Decoder(Evidence | Fault)
_ENCODER = msgspec.json.Encoder(enc_hook=lambda number: number.item())  # for NumPy's scalars


class _Version(msgspec.Struct):
    """The one field that every version of the evidence has."""

    version: int


def read_evidence(path: str, words: bool = True) -> Evidence | Fault | None:
    """Return what an evidence file holds, or None if it is missing, damaged or of an older version.

    A write that was cut short fails gzip's checksum, so writing needs no rename to be safe. With `words` false, the
    word times are left out, which halves the time.
    """
    try:
        content = gzip.decompress(storage.read_bytes(path))
        if not words:  # the decoder skips a key that it does not know without building its value
            content = content.replace(b'"words":', b'"skips":')
        return _DECODER.decode(content)
    except _UNREADABLE:
        return None


def write_evidence(path: str, result: Evidence | Fault) -> None:
    storage.write_bytes(path, gzip.compress(_ENCODER.encode(result), compresslevel=6, mtime=0))


def load_evidence(measured: Measured, words: bool = True) -> Evidence:
    """Return the evidence of a recording that was measured in this build."""
    evidence = read_evidence(measured.evidence_path, words) if measured.evidence_path else None
    if not isinstance(evidence, Evidence):
        raise OSError(f"The evidence on {measured.recording.name} was removed or damaged during the build")
    return evidence


def load_carried(measured: Measured) -> Carried:
    """Return the ledger rows and windows of a recording that is carried over."""
    assert measured.carried_path
    return Carried(*msgspec.msgpack.decode(storage.read_bytes(measured.carried_path)))


def write_carried(path: str, carried: Carried) -> None:
    """Write a carried recording's ledger rows and windows to the build's work folder."""
    storage.write_bytes(path, msgspec.msgpack.encode(carried))


def measure_and_cache(path: str, recording: Recording, measure: Callable[[], Evidence]) -> Evidence | Fault:
    """Call `measure`, and cache its result at `path`.

    A fault of the recording is cached too. A failure is not, so the next build tries again.
    """
    result: Evidence | Fault
    try:
        result = measure()
    except BadRecording as bad:
        result = Fault(bad.reason, bad.detail)
    except (FileNotFoundError, PermissionError) as error:
        return Fault(Reason.FAILED, f"{type(error).__name__}: {error.strerror}")
    except ERRORS_FROM_ODD_INPUT as error:
        _log.exception("Measuring %s failed", recording.name)
        return Failure(Reason.FAILED, f"{type(error).__name__}: {error_cause(error):.300}")
    if recording.stamp and recording_fingerprint(recording) != recording.stamp:  # the cache key names other audio
        return Fault(Reason.FAILED, "it changed while it was measured")
    if not (isinstance(result, Fault) and result.reason == Reason.FAILED):
        write_evidence(path, result)
    return result


def _version_of(path: str) -> int | None:
    """Return the version of an evidence file, or None if it holds a fault or is damaged."""
    try:
        return msgspec.json.decode(gzip.decompress(storage.read_bytes(path)), type=_Version).version
    except _UNREADABLE:
        return None


def discard_evidence(path: str) -> None:
    """Remove all that an evidence file holds.

    A file of an older version keeps its version number, so that the next build still says why it measures again.
    """
    version = _version_of(path)
    if version is not None and version < EVIDENCE_VERSION:
        storage.write_bytes(path, gzip.compress(_ENCODER.encode(_Version(version)), mtime=0))
    else:
        storage.remove_file(path)


def has_only_older_evidence(folder: str) -> bool:
    """Return whether a folder holds evidence, and its first files are all of an older version."""
    if not storage.is_folder(folder):
        return False
    older_files = 0
    for inner, _, names in storage.walk(folder):
        for name in names[:_MAX_FILES_PROBED]:
            version = _version_of(storage.join(inner, name))
            if version is None:
                continue
            if version >= EVIDENCE_VERSION:
                return False
            older_files += 1
            if older_files == _MAX_FILES_PROBED:
                return True
    return older_files > 0
