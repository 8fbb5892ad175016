"""Provide the Beam transforms that list the inputs' recordings, and that map a function over their audio."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import apache_beam as beam

from owsmith.io import storage
from owsmith.pipeline.ingest import unread
from owsmith.pipeline.ingest.archives import UnpackedFiles, batch_key, split_archive, unpack_audio
from owsmith.pipeline.ingest.credits import Credit, add_credit, corpus_credits, credit_key
from owsmith.pipeline.ingest.discover import ListingTask, OtherFile, list_task, listing_tasks
from owsmith.pipeline.ingest.join import join_key, join_utterances
from owsmith.pipeline.ingest.manifest_recording import describe_crashed_manifest_recording, describe_manifest_recording
from owsmith.pipeline.ingest.manifests import ManifestFile, Utterance
from owsmith.pipeline.ingest.media_files import FileGroup
from owsmith.pipeline.ingest.media_recording import (
    describe_crashed_recording,
    describe_recording,
    make_ids_unique,
    recording_name,
)
from owsmith.pipeline.ingest.text_sources import (
    choose_text_source,
    key_file,
    key_manifest,
    key_manifest_parts,
    read_once,
)
from owsmith.pipeline.runtime.context import cluster_context
from owsmith.pipeline.runtime.parallel_map import CHEAP_BATCH_SIZE, parallel_map
from owsmith.pipeline.runtime.pool import apply_to_value
from owsmith.pipeline.runtime.shuffle import CoGroupByKey, Flatten, GroupByKey, Reshuffle
from owsmith.schemas.licenses import UNSPECIFIED, normalise_license
from owsmith.schemas.recipe import Recipe
from owsmith.schemas.recording import Recording
from owsmith.schemas.units import Seconds


def _group_by_parent(inputs: Iterable[str]) -> list[list[str]]:
    """Group the inputs that lie in one folder, so that the dataset cards above them are read once."""
    siblings = defaultdict(list)
    for path in inputs:
        siblings[posixpath.dirname(path)].append(path)
    return list(siblings.values())


def _read_credits(task: ListingTask) -> Iterable[tuple[str, Credit]]:
    """Return the credits of an input that is, or lies in, an owsmith corpus. Only its top-level task reads them."""
    corpus = task.cards.owsmith_corpus
    if corpus and not task.sub_folder:
        return corpus_credits(task.root, corpus)
    return ()


def _key_by_id(recording: Recording | None) -> Iterable[tuple[str, Recording]]:
    return [(credit_key(recording.id), recording)] if recording else []


def _finish_recordings(_: str, joined: dict[str, Iterable[Any]]) -> Iterator[Recording]:
    """Add the credits to the recordings that share a `credit_key`, and make their ids unique."""
    credits = list(joined["credits"])
    by_id = defaultdict(list)
    for recording in joined["recordings"]:
        by_id[recording.id].append(add_credit(recording, credits))
    for recordings in by_id.values():
        yield from make_ids_unique(recordings)


def _only_instances(kind: type) -> beam.PTransform:
    return f"Each {kind.__name__}" >> beam.Filter(lambda element: isinstance(element, kind))


class ListRecordings(beam.PTransform):
    """List the inputs, and output a `Recording` for each media file, chapter or video. No audio is decoded.

    A recording that is plainly unusable (it has no captions, say, or a licence that is not permitted) is output too,
    with its `fault` set, so that the ledger accounts for it.

    Args:
        inputs: Folders or files: media with captions, manifests in any supported format, or owsmith corpora.
        recipe: The recipe, whose `[input]` gives the permitted licences and the names of columns.
        license: The licence of recordings for which the input states none. It is permitted whatever the recipe says.
        allow_pipes: Whether to run the shell commands that Kaldi and Lhotse manifests give in place of audio files.
        only: If given, list only the recordings with these names (the ledger's `file` column). The audio files of
            the others are not opened.
        unread_report: If given, the path of a JSON file to write, which counts the inputs' files that nothing reads.
    """

    def __init__(
        self,
        inputs: Sequence[storage.StrPath],
        recipe: Recipe,
        license: str | None = None,
        allow_pipes: bool = False,
        only: Collection[str] | None = None,
        unread_report: str | None = None,
    ) -> None:
        self._inputs = sorted({storage.absolute(path) for path in inputs})
        self._allow_pipes = allow_pipes
        self._only, self._unread_report, self._columns = only, unread_report, recipe.input.columns
        default_license = normalise_license(license) if license else UNSPECIFIED
        self._licensing: dict[str, Any] = {"permitted": recipe.input.licenses, "default_license": default_license}

    def expand(self, pipeline: beam.Pipeline) -> beam.PCollection:
        tasks = (
            pipeline
            | beam.Create(_group_by_parent(self._inputs))
            | beam.FlatMap(listing_tasks)
            | "Reshuffle listing tasks" >> Reshuffle()
        )
        files = tasks | "Find" >> beam.FlatMap(list_task, self._columns).with_output_types(Any)
        key = beam.FlatMap(key_manifest_parts) if cluster_context() else beam.Map(key_manifest)
        utterances = (
            files
            | _only_instances(ManifestFile)
            | "Key manifests" >> key
            | "Group manifests" >> GroupByKey()
            | "Read" >> beam.FlatMap(read_once, self._allow_pipes)
        )
        keyed = (
            files | beam.Filter(lambda found: not isinstance(found, ManifestFile)) | "Key files" >> beam.Map(key_file)
        )
        chosen = (
            {"files": keyed, "uses": utterances}
            | CoGroupByKey()
            | beam.FlatMapTuple(choose_text_source).with_output_types(Any)
        )
        if self._unread_report:
            counts = (
                chosen | _only_instances(OtherFile) | beam.Map(unread.key_by_kind) | beam.CombinePerKey(unread.add_up)
            )
            _ = counts | beam.combiners.ToDict() | beam.Map(unread.write_report, self._unread_report)
        from_media = self._describe_media(
            chosen | "Files" >> beam.Filter(lambda element: isinstance(element, FileGroup))
        )
        from_manifests = self._join_and_describe(chosen | _only_instances(Utterance))
        recordings = (from_media, from_manifests) | Flatten() | "By id" >> beam.FlatMap(_key_by_id)
        credits = tasks | "Credits" >> beam.FlatMap(_read_credits)
        return (
            {"recordings": recordings, "credits": credits}
            | "With credits" >> CoGroupByKey()
            | "Make ids unique" >> beam.FlatMapTuple(_finish_recordings)
        )

    def _describe_media(self, groups: beam.PCollection) -> beam.PCollection:
        """Turn file groups into recordings."""
        describe = partial(describe_recording, **self._licensing)
        describe_crashed = partial(describe_crashed_recording, **self._licensing)
        is_wanted = beam.Filter(lambda group, only: only is None or recording_name(group) in only, self._only)
        return groups | "Wanted files" >> is_wanted | "Describe" >> parallel_map(describe, if_killed=describe_crashed)

    def _join_and_describe(self, utterances: beam.PCollection) -> beam.PCollection:
        """Turn the utterances of manifests into recordings."""
        describe = partial(describe_manifest_recording, **self._licensing)
        describe_crashed = partial(describe_crashed_manifest_recording, **self._licensing)
        return (
            utterances
            | "By recording" >> beam.Map(lambda utterance: (join_key(utterance), utterance))
            | "Recordings" >> GroupByKey()
            | "Join utterances" >> beam.FlatMapTuple(lambda _, entries: join_utterances(entries))
            | "Wanted" >> beam.Filter(lambda recording, only: only is None or recording.name in only, self._only)
            | "Describe joined" >> parallel_map(describe, if_killed=describe_crashed)
        )


class CacheLookup(NamedTuple):
    """How `MapWithAudio` finds cached results."""

    # Maps an element to its cached result, or else to the element to be processed, which may be looked up again.
    look_up: Callable[[Any], Any]
    result_type: type

    def is_result(self, found: Any) -> bool:
        return isinstance(found, self.result_type)


def _unless_cached(function: Callable[..., Any], cache: CacheLookup, element: Any, files: UnpackedFiles) -> Any:
    """Look an element up once more before processing it, since an earlier attempt at this task may have done that."""
    found = cache.look_up(element)
    return found if cache.is_result(found) else function(element, files=files)


class MapWithAudio(beam.PTransform):
    """Map a function that decodes audio over elements, in parallel. Each archive is read once for all its recordings.

    Args:
        function: Called with an element and the temporary copies of its packed audio.
        recording_of: Returns an element's recording.
        title: The label of the progress bar.
        seconds: Returns an element's duration, for the progress bar.
        if_killed: Returns the result for an element that killed its worker.
        cache: Looks up cached results. An archive whose results are all cached is not opened.
        runs_models: Whether the step asks for a GPU, on a runner that gives each step its own machines.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        recording_of: Callable[[Any], Recording],
        title: str,
        seconds: Callable[[Any], Seconds],
        if_killed: Callable[[Any], Any] | None = None,
        cache: CacheLookup | None = None,
        runs_models: bool = False,
    ) -> None:
        self._recording_of, self._seconds = recording_of, seconds
        self._cache = cache
        self._map = parallel_map(
            partial(_unless_cached, function, cache) if cache and cluster_context() else function,
            title=title,
            seconds=seconds,
            if_killed=if_killed,
            unpack=partial(unpack_audio, recording_of=recording_of),
            is_done=cache.is_result if cache else None,
            runs_models=runs_models,
        )

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        recording_of = self._recording_of
        keyed = elements | "By archive" >> beam.Map(lambda element: (batch_key(recording_of(element)), element))
        if cluster_context():  # the local runner shares out an archive's recordings one by one
            split = beam.FlatMap(split_archive, recording_of, self._seconds)
            keyed = keyed | "Archives" >> GroupByKey() | "Split archives" >> split
        # A task that Spark retries finds more in the cache than it did at first. So a cache hit must not decide an
        # element's key or its path through the graph, or some elements would come twice and others never.
        if self._cache:
            keyed |= "Look up" >> parallel_map(
                partial(apply_to_value, self._cache.look_up), batch_size=CHEAP_BATCH_SIZE
            )
        return keyed | GroupByKey() | beam.MapTuple(lambda _, batch: list(batch)) | self._map
