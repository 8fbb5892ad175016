"""Beam: pack the windows, and write the corpus."""

from collections.abc import Iterable, Sequence
from functools import partial

import apache_beam as beam
from apache_beam.pvalue import AsDict, AsIter, AsSingleton

from owsmith.pipeline import storage
from owsmith.pipeline.counts import add_up
from owsmith.pipeline.export import plan
from owsmith.pipeline.export.folder import CorpusFolder
from owsmith.pipeline.export.ledger import Totals, ledger_part, write_ledger
from owsmith.pipeline.export.shards import write_shard
from owsmith.pipeline.export.windows import cut_windows
from owsmith.pipeline.runner import spread
from owsmith.schemas.corpus import FORMATS
from owsmith.schemas.errors import UserError
from owsmith.schemas.recipe import Recipe


def _as_list(key: object, values: Iterable[object]) -> tuple[object, list[object]]:
    return key, list(values)


class WriteCorpus(beam.PTransform):
    """Pack each `Selection` into windows, and write the shards, the ledger, the card and the manifest.

    Gives the `Manifest`. The folder is claimed at once, so one that holds someone else's files stops the job early.
    """

    def __init__(self, recipe: Recipe, out: storage.StrPath, formats: Sequence[str] = ("parquet",)) -> None:
        if not formats or not set(formats) <= set(FORMATS):
            raise UserError(f"There is no format {','.join(formats)}: give --format any of {','.join(FORMATS)}.")
        self._recipe, self._formats = recipe, tuple(formats)
        self.folder = CorpusFolder(storage.absolute(out))
        self.folder.claim()

    def _shards(self, selections: beam.PCollection) -> beam.PCollection:
        cut = partial(cut_windows, recipe=self._recipe, folder=self.folder.work)
        bucketed = (
            selections
            | "Any kept" >> beam.Filter(lambda selection: selection.kept)
            | "Deal out" >> beam.Reshuffle()
            | "Cut" >> spread(cut, "Cutting", seconds=lambda selection: selection.seconds)
            | beam.FlatMap(plan.by_bucket)
            | "Buckets" >> beam.GroupByKey()
        )
        sizes = bucketed | beam.MapTuple(plan.bucket_size) | "Sizes" >> beam.CombinePerKey(add_up)
        return (
            bucketed
            | beam.FlatMap(plan.deal, AsDict(sizes), self._recipe.output.shard_megabytes * 1e6)
            | "Shards" >> beam.GroupByKey()
            | "List shard" >> beam.MapTuple(_as_list)
            | "Write shards" >> spread(partial(write_shard, formats=self._formats, folder=self.folder.work))
            | "Shard files" >> beam.FlatMap(lambda files: files)
        )

    def _ledger(self, selections: beam.PCollection) -> beam.PCollection:
        rows = selections | beam.Map(lambda selection: 1 + len(selection.reasons)) | "Rows" >> beam.CombineGlobally(sum)
        return (
            selections
            | beam.Map(lambda selection, count: (ledger_part(selection.id, count), selection), AsSingleton(rows))
            | "Ledger parts" >> beam.GroupByKey()
            | "List part" >> beam.MapTuple(_as_list)
            | "Write ledger" >> spread(partial(write_ledger, settings=self._recipe.pack, folder=self.folder.work))
        )

    def expand(self, selections: beam.PCollection) -> beam.PCollection:
        ledger, folder, recipe = self._ledger(selections), self.folder, self._recipe
        files = (self._shards(selections), ledger | "Ledger files" >> beam.FlatMapTuple(lambda files, _: files))
        return (
            ledger
            | beam.Values()
            | "Totals" >> beam.CombineGlobally(add_up)
            | "Publish"
            >> beam.Map(
                lambda totals, each: folder.publish(each, Totals(totals), recipe), AsIter(files | beam.Flatten())
            )
        )
