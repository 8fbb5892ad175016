"""Evidence on disk, under a key that changes whenever the result could."""

import gzip
import hashlib
import json
import posixpath
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace

import av
import msgspec

from owsmith.models import hub
from owsmith.pipeline.captions.read import MAX_CAPTION_BYTES
from owsmith.pipeline.sources.archives import Files
from owsmith.schemas import storage
from owsmith.schemas.errors import BadRecording
from owsmith.schemas.evidence import EVIDENCE_VERSION, Evidence
from owsmith.schemas.reasons import TEXTLESS, Reason
from owsmith.schemas.recipe import MeasureSettings
from owsmith.schemas.records import Fault, Part, Recording

_DECODER = msgspec.json.Decoder(Evidence | Fault)  # selection reads each file three times, and this is the fastest
_ENCODER = msgspec.json.Encoder(enc_hook=lambda number: number.item())  # NumPy's


@dataclass(frozen=True)
class Measured:
    """A recording, and where its evidence is. One with a fault has none."""

    recording: Recording
    evidence_path: str | None = None
    earlier_paths: tuple[str, ...] = ()  # of the evidence that a repair was made from

    def evidence(self, words: bool = True) -> Evidence:
        found = read_evidence(self.evidence_path, words) if self.evidence_path else None
        if not isinstance(found, Evidence):
            raise OSError(f"The evidence on {self.recording.name} was removed or damaged during the build")
        return found


def read_evidence(path: str, words: bool = True) -> Evidence | Fault | None:
    """A write that was cut short fails gzip's checksum, so no rename is needed to make it safe.

    Without `words`, it is read in half the time.
    """
    try:
        content = gzip.decompress(storage.read_bytes(path))
        return _DECODER.decode(content if words else content.replace(b'"words":', b'"skips":'))
    except (FileNotFoundError, gzip.BadGzipFile, EOFError, zlib.error, ValueError, msgspec.DecodeError):
        return None


def write_evidence(path: str, found: Evidence | Fault) -> None:
    storage.write_bytes(path, gzip.compress(_ENCODER.encode(found), compresslevel=6, mtime=0))


def stored(path: str, measure: Callable[[], Evidence]) -> Evidence | Fault:
    """Measure, and keep the result. A failure is not kept, so it is tried again."""
    found: Evidence | Fault
    try:
        found = measure()
    except BadRecording as bad:
        found = Fault(bad.reason, bad.detail)
    except (av.FFmpegError, ValueError, LookupError, ArithmeticError, FileNotFoundError, PermissionError) as error:
        # These come of odd input; a full disk or a lost GPU stops the job.
        found = Fault(Reason.FAILED, f"{type(error).__name__}: {getattr(error, 'strerror', None) or error!s:.300}")
    if not (isinstance(found, Fault) and found.reason == Reason.FAILED):
        write_evidence(path, found)
    return found


def _digest(path: str) -> str | None:
    try:
        with storage.open_to_read(path) as file:
            return hashlib.sha256(file.read(MAX_CAPTION_BYTES + 1)).hexdigest()
    except (FileNotFoundError, PermissionError):
        return None


def failed(recording: Recording, detail: str) -> Measured:
    return _measured(recording, Fault(Reason.FAILED, detail), "")


def _measured(recording: Recording, found: Evidence | Fault, path: str) -> Measured:
    # The text is in the evidence now, and need not cross any more shuffles.
    parts = tuple(replace(part, cues=(), translations=()) for part in recording.parts)
    if isinstance(found, Fault):
        return Measured(replace(recording, fault=found, parts=parts if found.reason in TEXTLESS else ()))
    return Measured(replace(recording, duration=found.duration, parts=parts), path)


def _wherever_it_lies(part: Part) -> str:
    return ascii(replace(part, audio=replace(part.audio, path=posixpath.basename(part.audio.path))))


@dataclass(frozen=True)
class EvidenceStore:
    folder: str
    settings: MeasureSettings
    model_versions: tuple[str, ...]

    @classmethod
    def at(cls, folder: storage.StrPath, settings: MeasureSettings) -> "EvidenceStore":
        return cls(storage.absolute(folder), settings, tuple(map(hub.version, settings.models)))

    def path_of(self, recording: Recording) -> str:
        from owsmith.models.precision import choose_compute  # imports torch, which the driver can do without

        compute = choose_compute(self.settings.device, self.settings.precision)
        facts = [
            EVIDENCE_VERSION,
            [posixpath.basename(recording.name), recording.stamp, recording.language],
            [[posixpath.basename(t.path), t.language, t.automatic, _digest(t.path)] for t in recording.tracks],
            self.settings.model_dump(exclude={"device", "precision"}),
            [compute.device, compute.precision, *self.model_versions],
        ]
        if recording.parts:
            facts += [recording.id, recording.automatic, *map(_wherever_it_lies, recording.parts)]
        return self.path_for(facts)

    def path_for(self, facts: object) -> str:
        key = hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:32]
        return storage.join(self.folder, key[:2], f"{key}.json.gz")

    def recall(self, recording: Recording) -> Measured | Recording:
        """The recording as it is, if it has yet to be measured."""
        if recording.fault:
            return _measured(recording, recording.fault, "")
        path = self.path_of(recording)
        return recording if (found := read_evidence(path, words=False)) is None else _measured(recording, found, path)

    def measure(self, recording: Recording, files: Files) -> Measured:
        from owsmith.pipeline.measure.recording import measure_recording

        path = self.path_of(recording)
        return _measured(recording, stored(path, lambda: measure_recording(recording, self.settings, files)), path)
