"""Beam: find the recordings."""

import posixpath
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import apache_beam as beam

from owsmith.pipeline.corpora.describe import describe_listed
from owsmith.pipeline.corpora.layouts import branches_of, find_inputs, read_source
from owsmith.pipeline.corpora.series import agreed, join_utterances, joining_key
from owsmith.pipeline.corpora.source import Source, Utterance
from owsmith.pipeline.engine.shuffles import Deal, Group, Join, Merge
from owsmith.pipeline.engine.spread import CHEAP, spread
from owsmith.pipeline.sources.archives import batch_key, unpack
from owsmith.pipeline.sources.folders import FileGroup
from owsmith.pipeline.sources.recordings import (
    crashed,
    describe_recording,
    name_of,
    settle_identity,
    unreadable_recording,
)
from owsmith.pipeline.workers import apply_to_value
from owsmith.schemas import storage
from owsmith.schemas.licenses import UNSPECIFIED, normalise_license
from owsmith.schemas.recipe import Recipe
from owsmith.schemas.records import Recording
from owsmith.schemas.units import Seconds

_real_folder = lru_cache(maxsize=1024)(storage.real_path)


def _file_key(folder: str, name: str) -> str:
    return ascii(storage.join(_real_folder(folder), name))


def _by_file(found: FileGroup | Source) -> tuple[str, FileGroup | Source]:
    if isinstance(found, Source):
        return _file_key(*posixpath.split(found.path)), found
    return _file_key(found.folder, found.media or found.stem), found


def _outermost(found: Iterable[Any]) -> Any:
    """Inputs may overlap; a file is then named from the outermost."""
    return min(found, key=lambda each: (each.root, each.folder))


def _by_audio(utterance: Utterance) -> tuple[str, Utterance]:
    recording = utterance.recording
    audio = [part.audio for part in recording.parts]
    is_file = audio and audio[0].kind == "file"
    return _file_key(*posixpath.split(recording.path)) if is_file else ascii((recording.id, *audio)), utterance


def _one_reading(_: str, joined: dict[str, Iterable[Any]]) -> Iterator[FileGroup | Utterance]:
    """A file's own captions go before a manifest's text, and a manifest's text before none."""
    groups, utterances = list(joined["groups"]), list(joined["utterances"])
    yield from [_outermost(groups)] if groups and (groups[0].captions or not utterances) else agreed(utterances)


def _of_kind(kind: type) -> beam.PTransform:
    return f"Each {kind.__name__}" >> beam.Filter(lambda found: isinstance(found, kind))


class ListRecordings(beam.PTransform):
    """A `Recording` for each media file, chapter or video of the inputs, with a fault where one is plain undecoded."""

    def __init__(
        self,
        inputs: Sequence[storage.StrPath],
        recipe: Recipe,
        license: str | None = None,
        allow_pipes: bool = False,
        only: Collection[str] | None = None,
    ) -> None:
        """`only` has the ledger's `file` of each recording that is wanted, and spares opening the others."""
        self._inputs, self._allow_pipes = sorted({storage.absolute(path) for path in inputs}), allow_pipes
        self._only = only
        own_license = normalise_license(license) if license else UNSPECIFIED
        self._licensing: dict[str, Any] = {"permitted": recipe.input.licenses, "own_license": own_license}

    def expand(self, pipeline: beam.Pipeline) -> beam.PCollection:
        branches = pipeline | beam.Create(self._inputs) | beam.FlatMap(branches_of) | "Deal branches" >> Deal()
        found = branches | "Find" >> beam.FlatMap(lambda branch: find_inputs(*branch))
        utterances = (
            found
            | _of_kind(Source)
            | "Source by file" >> beam.Map(_by_file)
            | "Once each" >> Group()
            | "Read"
            >> beam.FlatMap(
                lambda pair, pipes: read_source(replace(_outermost(pair[1]), allow_pipes=pipes)), self._allow_pipes
            )
            | beam.Map(_by_audio)
        )
        groups = found | _of_kind(FileGroup) | "Group by file" >> beam.Map(_by_file)
        read = {"groups": groups, "utterances": utterances} | Join() | beam.FlatMapTuple(_one_reading)
        files = (
            read
            | "Files" >> beam.Filter(lambda each: isinstance(each, FileGroup))
            | "Wanted files" >> beam.Filter(lambda group, only: only is None or name_of(group) in only, self._only)
            | "Describe" >> spread(partial(describe_recording, **self._licensing), if_killed=unreadable_recording)
        )
        listed = (
            read
            | _of_kind(Utterance)
            | "By recording" >> beam.Map(lambda utterance: (joining_key(utterance), utterance))
            | "Recordings" >> Group()
            | "Join utterances" >> beam.FlatMapTuple(lambda _, utterances: join_utterances(utterances))
            | "Wanted" >> beam.Filter(lambda recording, only: only is None or recording.name in only, self._only)
            | "Describe listed" >> spread(partial(describe_listed, **self._licensing), if_killed=crashed)
        )
        return (
            (files, listed)
            | Merge()
            | "By id" >> beam.FlatMap(lambda recording: [(recording.id, recording)] if recording else [])
            | Group()
            | "Settle ids" >> beam.FlatMapTuple(lambda _, recordings: settle_identity(recordings))
        )


class Recall(NamedTuple):
    """How to find results that were stored earlier."""

    look_up: Callable[[Any], Any]  # from an element to its result, or else to the work that is needed
    is_result: Callable[[Any], bool]


class WithAudio(beam.PTransform):
    """`spread` for work that decodes each element's recording. An archive is read once for all that lie in it."""

    def __init__(
        self,
        function: Callable[..., Any],
        recording_of: Callable[[Any], Recording],
        title: str,
        seconds: Callable[[Any], Seconds],
        if_killed: Callable[[Any], Any] | None = None,
        recall: Recall | None = None,
    ) -> None:
        """With `recall`, an archive whose results are all stored is not opened."""
        self._recording_of, self._recall = recording_of, recall
        self._work = spread(
            function,
            title=title,
            seconds=seconds,
            if_killed=if_killed,
            unpack=partial(unpack, recording_of=recording_of),
            is_done=recall.is_result if recall else None,
        )

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        recording_of = self._recording_of
        keyed = elements | "By archive" >> beam.Map(lambda element: (batch_key(recording_of(element)), element))
        # A task that Spark runs again finds more stored than it did at first. So what is found must not decide an
        # element's key or its way through the graph, or some would come twice and others never.
        if self._recall:
            keyed |= "Look up" >> spread(partial(apply_to_value, self._recall.look_up), together=CHEAP)
        return keyed | Group() | beam.MapTuple(lambda _, batch: list(batch)) | self._work
