"""Beam: find the recordings."""

from collections.abc import Sequence
from functools import partial

import apache_beam as beam

from owsmith.pipeline import storage
from owsmith.pipeline.runner import spread
from owsmith.pipeline.sources.folders import find_files
from owsmith.pipeline.sources.recordings import describe_recording, printable, settle_identity, unreadable_recording
from owsmith.schemas.licenses import UNSPECIFIED, normalise_license
from owsmith.schemas.recipe import Recipe


class ListRecordings(beam.PTransform):
    """A `Recording` for each media file in some folders, with a fault where one is plain without decoding."""

    def __init__(self, inputs: Sequence[storage.StrPath], recipe: Recipe, license: str | None = None) -> None:
        self._inputs = sorted({storage.absolute(path) for path in inputs})
        own_license = normalise_license(license) if license else UNSPECIFIED
        self._describe = partial(describe_recording, permitted=recipe.input.licenses, own_license=own_license)

    def expand(self, pipeline: beam.Pipeline) -> beam.PCollection:
        return (
            pipeline
            | beam.Create(self._inputs)
            | "Find" >> beam.FlatMap(find_files)
            # Inputs may overlap; a file is then named from the outermost.
            | "By file"
            >> beam.Map(lambda group: (printable(storage.join(group.folder, group.media or group.stem)), group))
            | "Once each" >> beam.CombinePerKey(lambda groups: min(groups, key=lambda group: group.root))
            | beam.Values()
            | "Describe" >> spread(self._describe, if_killed=unreadable_recording)
            | "By id" >> beam.FlatMap(lambda recording: [(recording.id, recording)] if recording else [])
            | beam.GroupByKey()
            | "Settle ids" >> beam.FlatMapTuple(lambda _, recordings: settle_identity(recordings))
        )
