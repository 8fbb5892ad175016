"""Open encoded audio wherever it is: in a file, a tar, a Parquet column, a Kaldi archive or a command's output.

Audio in tars and Parquet row groups ("packed" audio) can only be read in sequence. `unpack_audio` therefore copies
all that a batch of recordings needs to temporary files in one pass, and `open_location` opens those copies.
"""

import gzip
import io
import os
import posixpath
import shutil
import subprocess
import tarfile
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import chain
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from owsmith.io import storage
from owsmith.schemas.errors import BadRecording, StorageError
from owsmith.schemas.reasons import Reason
from owsmith.schemas.recording import AudioLocation, Recording
from owsmith.schemas.units import Seconds

UnpackedFiles = Mapping[AudioLocation, str]  # the paths of the temporary copies of packed audio
ArchiveKey = tuple[str, str, int]  # a location's kind, path and row group
Member = tuple[str, int]  # a tar member's name and 0, or a Parquet column and a row in the group
Content = IO[bytes] | str  # a member's bytes, or the reason why it is refused

MAX_MEMBERS = 500_000  # a shard of YODAS has some tens of thousands
MAX_MEMBER_BYTES = 16 * 2**30  # a day of stereo WAV at 48 kHz
MAX_ROW_BYTES = 2**30  # of Parquet, on average; a row is held in memory

_REFUSED_PREFIX = "refused-"  # starts the name of a temporary file that holds a reason in place of audio
_EXTENDED_HEADER_TYPES = (
    tarfile.XHDTYPE,
    tarfile.XGLTYPE,
    tarfile.SOLARIS_XHDTYPE,
    tarfile.GNUTYPE_LONGNAME,
    tarfile.GNUTYPE_LONGLINK,
)
_DAMAGED_ARCHIVE_ERRORS = (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile, pa.ArrowInvalid)
_NON_AUDIO_SUFFIXES = (".json", ".txt", ".nodata", ".nometa", ".cls", ".npy", ".npz", ".pt", ".pth", ".jpg", ".png")
_COMMAND_TIMEOUT_SECONDS = 3600
_SECONDS_PER_TASK = 4 * 3600
_MAX_TASKS_PER_ARCHIVE = 32  # each reads the archive as far as its last member
_CHUNK_BYTES = 2**20
_MAX_HEADER_BYTES = 2**20
_PARQUET_BATCH_BYTES = 64 * 2**20
_MAX_PARQUET_BATCH_ROWS = 16


def archive_key(location: AudioLocation) -> ArchiveKey:
    """Identify the tar or the Parquet row group that holds some packed audio."""
    return location.kind, location.path, location.group


def batch_key(recording: Recording) -> str:
    """Return a key that is equal for recordings which should be unpacked together, in one pass over their archive."""
    for part in recording.parts:
        if part.audio.is_packed:
            return ascii(archive_key(part.audio))
    return ascii(recording.id)


def split_archive[Item](
    batch: tuple[str, Iterable[Item]], recording_of: Callable[[Item], Recording], seconds: Callable[[Item], Seconds]
) -> Iterator[tuple[str, Item]]:
    """Key the items that share a `batch_key` anew, so that a large archive makes several tasks."""
    key, listed = batch[0], list(batch[1])
    tasks = min(1 + round(sum(map(seconds, listed))) // _SECONDS_PER_TASK, _MAX_TASKS_PER_ARCHIVE)
    for item in listed:
        yield f"{key} {xxhash.xxh3_64_intdigest(ascii(recording_of(item).id).encode()) % tasks}", item


class _ArchiveTooLarge(Exception):
    """The archive exceeds a limit, so the rest of it is not read."""


class _BoundedTarInfo(tarfile.TarInfo):
    """A tar header that refuses a huge extended header, which `tarfile` would read into memory whole."""

    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        if self.type in _EXTENDED_HEADER_TYPES and self.size > _MAX_HEADER_BYTES:
            raise _ArchiveTooLarge("has a header of over 1 MiB")
        return super()._proc_member(archive)  # type: ignore[misc]


def _match_tar_entry(entry: tarfile.TarInfo, wanted: Collection[Member]) -> Member | None:
    """Return the wanted member that a tar entry holds, matching its name with its folders and then without."""
    stem, suffix = posixpath.splitext(entry.name)
    if suffix not in _NON_AUDIO_SUFFIXES:
        for name in (stem, stem.removeprefix("./"), posixpath.basename(stem)):
            if (name, 0) in wanted:
                return name, 0
    return None


def _tar_entries(path: str) -> Iterator[tuple[tarfile.TarInfo, tarfile.TarFile]]:
    with storage.open_to_read(path) as file, tarfile.open(fileobj=file, tarinfo=_BoundedTarInfo) as archive:
        for count, entry in enumerate(iter(archive.next, None)):
            if count == MAX_MEMBERS:
                raise _ArchiveTooLarge(f"is over the limit of {MAX_MEMBERS:,} members")
            archive.members.clear()  # type: ignore[attr-defined]
            if entry.isfile():
                yield entry, archive


def tar_entries(path: str) -> Iterator[tuple[tarfile.TarInfo, tarfile.TarFile]]:
    """Yield the header of each file in a tar, with the open archive. Raises `BadRecording` if it is too large."""
    try:
        yield from _tar_entries(path)
    except _ArchiveTooLarge as error:
        raise BadRecording(Reason.TOO_LARGE, f"{posixpath.basename(path)} {error}: split it") from error


def _tar_members(path: str, wanted: Collection[Member]) -> Iterator[tuple[Member, Content]]:
    """Yield the wanted members of a tar, in the order in which they are stored."""
    for entry, archive in _tar_entries(path):
        member = _match_tar_entry(entry, wanted)
        if member is None:
            continue
        if entry.size > MAX_MEMBER_BYTES:
            yield member, f"holds it as a member over the limit of {MAX_MEMBER_BYTES >> 30} GiB"
        elif content := archive.extractfile(entry):
            yield member, content


def _parquet_members(path: str, row_group: int, wanted: Collection[Member]) -> Iterator[tuple[Member, Content]]:
    """Yield the wanted cells of a row group's audio column, reading a few rows at a time."""
    column = next(iter(wanted))[0]
    with storage.open_to_read(path) as file:
        table = pq.ParquetFile(file, buffer_size=_CHUNK_BYTES, pre_buffer=False)
        metadata = table.metadata.row_group(row_group)
        row_bytes = 1 + metadata.total_byte_size // max(metadata.num_rows, 1)
        if row_bytes > MAX_ROW_BYTES:
            raise _ArchiveTooLarge(f"has rows over the limit of {MAX_ROW_BYTES >> 30} GiB")
        batch_size = min(max(_PARQUET_BATCH_BYTES // row_bytes, 1), _MAX_PARQUET_BATCH_ROWS)
        batches = table.iter_batches(batch_size, [row_group], [f"{column}.bytes"], use_threads=False)
        for index, cell in enumerate(chain.from_iterable(batch[0] for batch in batches)):
            if (column, index) in wanted and cell.is_valid:
                yield (column, index), io.BytesIO(cell["bytes"].as_py() or b"")


def _write_temporary(content: Content, scratch: str) -> str:
    """Copy a member to a new file, and return its path. A refusal reaches the worker as a file with the reason."""
    prefix = ""
    if isinstance(content, str):
        prefix, content = _REFUSED_PREFIX, io.BytesIO(content.encode())
    with tempfile.NamedTemporaryFile(prefix=prefix, dir=scratch, delete=False) as copy:
        shutil.copyfileobj(content, copy, _CHUNK_BYTES)
    return copy.name


def _extract(archive: ArchiveKey, wanted: set[Member], scratch: str) -> Iterator[tuple[Member, str]]:
    """Copy the wanted members to temporary files, and yield their paths. Each is removed from `wanted`.

    Reading stops after the last wanted member, or silently where the archive is damaged.
    """
    kind, path, row_group = archive
    members = _tar_members(path, wanted) if kind == "tar" else _parquet_members(path, row_group, wanted)
    try:
        for member, content in members:
            copy = _write_temporary(content, scratch)
            wanted.remove(member)
            yield member, copy
            if not wanted:
                return
    except _ArchiveTooLarge as error:
        for member in sorted(wanted):
            yield member, _write_temporary(str(error), scratch)
    except (*_DAMAGED_ARCHIVE_ERRORS, FileNotFoundError, PermissionError):
        return
    except OSError as error:
        # Arrow reports a damaged page as a plain OSError with no errno.
        if isinstance(error, StorageError) or error.errno or kind == "tar":
            raise


def unpack_audio[Item](
    items: list[Item], scratch: str, recording_of: Callable[[Item], Recording]
) -> Iterator[tuple[Item, dict[AudioLocation, str]]]:
    """Copy the packed audio of the items' recordings into the folder `scratch`, reading each archive once.

    Each item is yielded with the paths of its copies as soon as it has them all. Items that lack some, or need none,
    come last. Every item gets hard links of its own, which the caller removes.
    """
    pending: dict[int, set[AudioLocation]] = {}  # by the item's index
    copies: dict[int, dict[AudioLocation, str]] = defaultdict(dict)
    requests: dict[ArchiveKey, dict[Member, list[tuple[int, AudioLocation]]]] = defaultdict(lambda: defaultdict(list))
    for index, item in enumerate(items):
        pending[index] = {part.audio for part in recording_of(item).parts if part.audio.is_packed}
        for location in pending[index]:
            requests[archive_key(location)][location.member, location.index].append((index, location))
    for archive in sorted(requests):
        for member, copy in _extract(archive, set(requests[archive]), scratch):
            for index, location in requests[archive][member]:
                copies[index][location] = f"{copy}.{index}.{location.channel}"
                os.link(copy, copies[index][location])
                if len(copies[index]) == len(pending[index]):
                    del pending[index]
                    yield items[index], copies.pop(index)
            os.remove(copy)
    for index in pending:
        yield items[index], copies[index]


def _copy_ark_entry(location: AudioLocation, output: IO[bytes]) -> None:
    """Copy one audio file out of a Kaldi archive.

    Kaldi stores a WAV file as it is. kaldiio and ESPnet store other formats behind the tag `AUDIO`, one byte that
    gives the width of the length field, and the length.
    """
    with storage.open_to_read(location.path) as file:
        file.seek(location.index)
        head = file.read(16)
        if head.startswith(b"RIFF"):
            start, size = 0, 8 + int.from_bytes(head[4:8], "little")
        elif head.startswith(b"AUDIO") and len(head) == 16 and head[5] <= 4:
            start = 6 + head[5]
            size = int.from_bytes(head[6:start], "little")
        else:
            raise BadRecording(Reason.NO_AUDIO, "the Kaldi archive holds no audio there")
        file.seek(location.index + start)
        while chunk := file.read(min(size - output.tell(), _CHUNK_BYTES)):
            output.write(chunk)
    output.seek(0)


def _run_command(location: AudioLocation, output: IO[bytes]) -> None:
    """Run a manifest's shell command, which `--allow-pipes` has permitted, and capture the audio that it prints."""
    try:
        subprocess.run(
            location.member,
            shell=True,
            cwd=location.path,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.DEVNULL,
            timeout=_COMMAND_TIMEOUT_SECONDS,
            check=True,
        )
    except subprocess.SubprocessError as error:
        outcome = f"exited with {error.returncode}" if isinstance(error, subprocess.CalledProcessError) else "hung"
        raise BadRecording(Reason.FAILED, f"its command {outcome}") from error
    output.seek(0)


@contextmanager
def open_location(location: AudioLocation, files: UnpackedFiles) -> Iterator[IO[bytes]]:
    """Open encoded audio as a seekable file, or raise `BadRecording`. `files` has the copies from `unpack_audio`."""
    if location.kind == "command":
        with tempfile.TemporaryFile() as output:
            _run_command(location, output)
            yield output
        return
    if location.is_packed and location not in files:
        raise BadRecording(Reason.NO_AUDIO, f"{posixpath.basename(location.path)} lacks it, or is damaged before it")
    if not (location.is_packed or storage.is_file(location.path)):
        raise BadRecording(Reason.NO_AUDIO, f"{posixpath.basename(location.path)} was not found")
    if location.kind == "ark":
        with tempfile.TemporaryFile() as output:
            _copy_ark_entry(location, output)
            yield output
        return
    if os.path.basename(files.get(location, "")).startswith(_REFUSED_PREFIX):
        cause = storage.read_bytes(files[location]).decode()
        raise BadRecording(Reason.TOO_LARGE, f"{posixpath.basename(location.path)} {cause}: split it")
    with storage.open_to_read(files.get(location, location.path)) as file:
        yield file


def source_files(location: AudioLocation) -> list[str]:
    """Return the files that some audio is read from. For a command, these are its words that name an existing file."""
    if location.kind != "command":
        return [location.path]
    paths = [storage.join(location.path, word.strip("'\"")) for word in location.member.split() if "://" not in word]
    return [path for path in paths if os.path.isfile(path)]


def recording_fingerprint(recording: Recording) -> str:
    """Return a fingerprint of a recording's audio files, made without reading them, that changes when any does."""
    paths = [] if recording.parts else [recording.path]
    for part in recording.parts:
        paths += source_files(part.audio)
    stamps = []
    for path in dict.fromkeys(paths):
        with suppress(FileNotFoundError, PermissionError):
            stamps.append(storage.file_fingerprint(path))
    return stamps[0] if len(stamps) == 1 else xxhash.xxh3_128_hexdigest(" ".join(stamps).encode())
