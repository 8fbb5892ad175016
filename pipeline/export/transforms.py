"""Beam: pack the windows, and write the corpus."""

from collections.abc import Iterable, Sequence
from functools import partial

import apache_beam as beam
from apache_beam.pvalue import AsDict, AsIter, AsSingleton

from owsmith.pipeline.counts import add_up
from owsmith.pipeline.engine.shuffles import Group, Merge, held_for
from owsmith.pipeline.engine.spread import CHEAP, spread
from owsmith.pipeline.export import plan
from owsmith.pipeline.export.attribution import gather_attribution
from owsmith.pipeline.export.folder import CorpusFolder
from owsmith.pipeline.export.ledger import LedgerPart, ledger_part, write_ledger
from owsmith.pipeline.export.listings import write_listings
from owsmith.pipeline.export.manifest import Totals
from owsmith.pipeline.export.shards import write_shard
from owsmith.pipeline.export.windows import Clips, cut_windows
from owsmith.pipeline.sources.transforms import WithAudio
from owsmith.pipeline.takedown.erase import honour_takedowns
from owsmith.pipeline.takedown.register import list_in
from owsmith.schemas import storage
from owsmith.schemas.corpus import FORMATS
from owsmith.schemas.errors import UserError
from owsmith.schemas.recipe import Recipe


def _as_list(key: object, values: Iterable[object]) -> tuple[object, list[object]]:
    return key, list(values)


def _totals(written: LedgerPart | Clips) -> dict[tuple[str, ...], int]:
    return written.totals


def check_formats(formats: Sequence[str]) -> tuple[str, ...]:
    names = tuple(formats.split(",") if isinstance(formats, str) else formats)
    if not names or not set(names) <= set(FORMATS):
        raise UserError(f"There is no format {','.join(names)}: give --format any of {','.join(FORMATS)}.")
    return names


class WriteLedger(beam.PTransform):
    """From the `Selection`s to the ledger's files in a folder. Gives a `LedgerPart` for each pair of them."""

    def __init__(self, recipe: Recipe, folder: str, work: str) -> None:
        self._write = partial(write_ledger, recipe=recipe, folder=folder, work=work)

    def expand(self, selections: beam.PCollection) -> beam.PCollection:
        rows = selections | beam.Map(lambda selection: 1 + len(selection.reasons)) | "Rows" >> beam.CombineGlobally(sum)
        return (
            held_for(selections, "Await the count", count := AsSingleton(rows))
            | beam.Map(lambda selection, total: (ledger_part(selection.id, total), selection), count)
            | "Ledger parts" >> Group()
            | "List part" >> beam.MapTuple(_as_list)
            | "Write ledger" >> spread(self._write)
        )


class WriteCorpus(beam.PTransform):
    """Pack each `Selection` into windows, and write the shards, the ledger, the card and the manifest.

    Gives the `Manifest`. The folder is claimed at once, so one that holds someone else's files stops the job early.
    """

    def __init__(self, recipe: Recipe, out: storage.StrPath, formats: Sequence[str] = ("parquet",)) -> None:
        self._recipe, self._formats = recipe, check_formats(formats)
        self.folder = CorpusFolder.claim(storage.absolute(out))

    def _shards(self, clips: beam.PCollection) -> beam.PCollection:
        bucketed = clips | beam.FlatMap(plan.by_bucket) | "Buckets" >> Group()
        sizes = bucketed | beam.MapTuple(plan.bucket_size) | "Sizes" >> beam.CombinePerKey(add_up)
        return (
            held_for(bucketed, "Await the sizes", known := AsDict(sizes))
            | beam.FlatMap(plan.deal, known, self._recipe.output.shard_megabytes * 1e6)
            | "Shards" >> Group()
            | "List shard" >> beam.MapTuple(_as_list)
            | "Write shards" >> spread(partial(write_shard, formats=self._formats, folder=self.folder.work))
            | "Shard files" >> beam.FlatMap(lambda files: files)
        )

    def _listings(self, shard_files: beam.PCollection) -> beam.PCollection:
        write = partial(write_listings, formats=self._formats, corpus=self.folder.path, work=self.folder.work)
        return (
            shard_files
            | "Indexes" >> beam.FlatMap(lambda file: [(file.split, file)] if file.kind == "audio" else [])
            | "By split" >> Group()
            | "Write listings" >> beam.FlatMap(write)
        )

    def expand(self, selections: beam.PCollection) -> beam.PCollection:
        folder, recipe = self.folder, self._recipe
        # Here and not earlier, so that no pipeline can write a recording that was taken down from this corpus.
        if takedowns := list_in(folder.path):
            selections |= "Takedowns" >> spread(partial(honour_takedowns, takedowns=takedowns), together=CHEAP)
        cut = partial(cut_windows, recipe=recipe, folder=folder.work)
        clips = (
            selections
            | "Any kept" >> beam.Filter(lambda selection: selection.kept)
            | "Cut" >> WithAudio(cut, lambda each: each.measured.recording, "Cutting", lambda each: each.seconds)
        )
        ledger, shards = selections | WriteLedger(recipe, folder.work, folder.work), self._shards(clips)
        credits = (
            ledger
            | "Credits" >> beam.Map(lambda part: part.credits)
            | beam.combiners.ToList()
            | beam.Map(gather_attribution, folder.work)
        )
        ledger_files = ledger | "Ledger files" >> beam.FlatMap(lambda part: part.files)
        files = (shards, self._listings(shards), ledger_files, credits) | "Files" >> Merge()
        return (
            (ledger | "Ledger totals" >> beam.Map(_totals), clips | "Window totals" >> beam.Map(_totals))
            | "All totals" >> Merge()
            | "Totals" >> beam.CombineGlobally(add_up)
            | "Publish"
            >> beam.Map(lambda totals, each: folder.publish(each, Totals(totals), recipe.to_toml()), AsIter(files))
        )
