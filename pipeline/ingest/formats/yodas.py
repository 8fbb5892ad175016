"""Read YODAS 1, 2 and 3. Each archive in `audio/` has its text in a file of the same number, so it is not opened."""

import json
import posixpath
import re
from collections.abc import Iterator

import pyarrow.parquet as pq

from owsmith.io import storage
from owsmith.language.codes import UNDETERMINED, to_iso639_3
from owsmith.pipeline.ingest.join import YODAS_ID, parent_from_id
from owsmith.pipeline.ingest.manifests import ManifestFile, Utterance
from owsmith.pipeline.ingest.parsing import (
    parse_row,
    parse_seconds,
    parse_span,
    read_json,
    read_json_entries,
    read_keyed_lines,
)
from owsmith.schemas.corpus import Row
from owsmith.schemas.errors import BadRecording
from owsmith.schemas.reasons import Reason
from owsmith.schemas.recording import AudioLocation, AudioPart, Cue, Span

YODAS_ARCHIVE = re.compile(r"(?P<subset>.*)/audio/(?P<number>\d+)\.(tar|tar\.gz|tgz)")
# A subset is named like `en000`, or `en100` if its captions are automatic.
_SUBSET_NAME = re.compile(r"(?P<language>[a-z]{2,3})((?P<kind>\d)\d\d)?")


def _subset_fields(manifest: ManifestFile, dataset: str, automatic: bool = False) -> Row:
    """Return the language, the kind of captions and the credit that the name of a file's subset gives."""
    subset = _SUBSET_NAME.fullmatch(posixpath.basename(posixpath.dirname(manifest.folder)))
    language = to_iso639_3(subset["language"] if subset else None)
    is_automatic_subset = subset is not None and subset["kind"] == "1"
    fields: Row = {"language": language, "automatic": automatic or is_automatic_subset}
    if language != UNDETERMINED:  # other corpora borrow the layout, and must not get its licence with it
        fields["license"] = "CC-BY-3.0"
        fields["author"] = "YODAS"
        fields["source_url"] = f"https://huggingface.co/datasets/espnet/{dataset}"
    return fields


def _make_utterance(
    manifest: ManifestFile, dataset: str, audio_id: str, cues: list[Cue], duration: float, automatic: bool = False
) -> Utterance:
    """Build the utterance for one member of the archive."""
    part = AudioPart(AudioLocation(manifest.path, "tar", audio_id), tuple(cues), duration=duration)
    return manifest.make_utterance(
        audio_id, part, parent_from_id(audio_id), **_subset_fields(manifest, dataset, automatic)
    )


def _span_from_id(utterance_id: str) -> Span | None:
    """Return the times in an utterance id, or None if it has none."""
    match = YODAS_ID.fullmatch(utterance_id)
    return Span(int(match["start"]) / 100, int(match["end"]) / 100) if match and int(match["end"]) else None


def _last_end(cues: list[Cue]) -> float:
    return max((cue.span.end for cue in cues if cue.span), default=0.0)


def _read_version_1(manifest: ManifestFile, path: str) -> Iterator[Utterance]:
    """Read YODAS 1, which has an audio file per utterance and a Kaldi-style text file."""
    for audio_id, text in read_keyed_lines(path):
        start, end = _span_from_id(audio_id) or (0.0, 0.0)
        yield _make_utterance(manifest, "yodas", audio_id, [Cue(text)], max(end - start, 0.0))


def _read_version_2(manifest: ManifestFile, path: str, durations: dict[str, str]) -> Iterator[Utterance]:
    """Read YODAS 2, which has an audio file per video and JSON that maps utterance ids to text."""

    def parse(video: Row) -> list[Utterance]:
        audio_id, texts = video["audio_id"], video["text"]
        cues = [Cue(str(texts[name] or ""), _span_from_id(name), name) for name in sorted(texts)]
        duration = parse_seconds(durations.pop(audio_id, None) or _last_end(cues))
        return [_make_utterance(manifest, "yodas2", audio_id, cues, duration)]

    yield from manifest.parse_entries(enumerate(read_json(path), start=1), parse)
    uncaptioned = [
        (audio_id, {"audio_id": audio_id, "text": {}}) for audio_id in durations
    ]  # `parse` has removed the others
    yield from manifest.parse_entries(uncaptioned, parse)


def _read_version_3(manifest: ManifestFile, path: str) -> Iterator[Utterance]:
    """Read YODAS 3, which has an audio file per video and Parquet with its captions, timed in milliseconds."""

    def parse(video: Row) -> list[Utterance]:
        lines = json.loads(video["transcript"] or "[]")
        # A line that states no length lasts until the next.
        ends = [line["start"] for line in lines[1:] + lines[-1:]]
        cues = []
        for line, end in zip(lines, ends, strict=True):
            text = str(line["text"])
            cues.append(Cue(text, parse_span(line["start"] / 1000, line.get("duration", end - line["start"]) / 1000)))
        automatic = any("words" in line for line in lines)  # only automatic captions time each word
        return [_make_utterance(manifest, "yodas3.1", video["id"], cues, _last_end(cues), automatic)]

    with storage.open_to_read(path) as file:
        for batch in pq.ParquetFile(file).iter_batches(16, columns=["id", "transcript"]):
            yield from manifest.parse_entries([(str(row["id"]), row) for row in batch.to_pylist()], parse)


def text_files(manifest: ManifestFile) -> list[str]:
    """Return the paths at which each version of YODAS has an archive's text and durations."""
    subset, number = posixpath.dirname(manifest.folder), posixpath.basename(manifest.path).partition(".")[0]
    names = f"text/{number}.json", f"duration/{number}.txt", f"text/{number}.txt", f"metadata/{number}.parquet"
    return [storage.join(subset, name) for name in names]


def read_yodas(manifest: ManifestFile) -> Iterator[Utterance]:
    """Return the utterances of the archive `manifest`. The kind of its text file tells the version of YODAS."""
    version_2_text, durations, version_1_text, metadata = text_files(manifest)
    if storage.exists(version_2_text):
        return _read_version_2(manifest, version_2_text, dict(read_keyed_lines(durations)))
    if storage.exists(version_1_text):
        return _read_version_1(manifest, version_1_text)
    if storage.exists(metadata):
        return _read_version_3(manifest, metadata)
    number = posixpath.basename(manifest.path).partition(".")[0]
    raise BadRecording(Reason.NO_CAPTIONS, f"neither text/ nor metadata/ has a file numbered {number}")


def read_resegmented(manifest: ManifestFile) -> Iterator[Utterance]:
    """Yield the utterances of the JSONL in which ESPnet's OWSM v4 recipe has aligned YODAS again, a video a line."""

    def parse(entry: str | Row) -> list[Utterance]:
        video = parse_row(entry)
        cues = [
            Cue(raw_text, Span(parse_seconds(start), parse_seconds(end)), utterance_id)
            for utterance_id, start, end, _score, _cleaned_text, raw_text in video["utts"]
        ]
        part = AudioPart(manifest.locate_audio(video["wav_path"]), tuple(cues))
        return [manifest.make_utterance(video["audio_id"], part, **_subset_fields(manifest, "yodas2"))]

    return manifest.parse_entries(read_json_entries(manifest.path), parse)
