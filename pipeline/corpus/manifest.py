"""Convert between a corpus's manifest and its totals, which can be summed across workers."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import version

from owsmith.schemas.corpus import FORMATS, CorpusFile, Exclusion, Manifest
from owsmith.schemas.label_error import LabelError
from owsmith.schemas.recipe import Recipe
from owsmith.schemas.units import Seconds

# Counts and durations. Durations are whole milliseconds, so that their sums do not depend on the order of addition.
#   counts:    ("recordings",), ("windows",), ("fault", reason), ("not_pseudo_labelled", cause)
#   durations: ("reason", outcome), ("license", name), ("kept", language, split), ("translated", language, target),
#              ("estimated", language) for the speech whose label error is estimated
# ("wrong", language) is the expected error in that speech, in microseconds.
Totals = Counter[tuple[str, ...]]


@dataclass(frozen=True)
class BuildSettings:
    """The settings of a build that its manifest records."""

    recipe: Recipe
    formats: Sequence[str]
    license: str | None = None
    exclusions: Sequence[Exclusion] = ()


def make_manifest(files: Iterable[CorpusFile], totals: Totals, settings: BuildSettings) -> Manifest:
    """Make a manifest from a corpus's files, totals and build settings."""

    def group(name: str) -> dict[tuple[str, ...], int]:
        """Return the non-zero totals whose key starts with `name`, largest first, by the rest of the key."""
        ordered = sorted(totals.items(), key=lambda item: (-item[1], item[0]))
        return {key[1:]: amount for key, amount in ordered if key[0] == name and amount}

    def by_language(name: str) -> dict[str, dict[str, Seconds]]:
        table: dict[str, dict[str, Seconds]] = {}
        for (language, column), milliseconds in group(name).items():
            table.setdefault(language, {})[column] = milliseconds / 1000
        return table

    estimated = {language: milliseconds for (language,), milliseconds in group("estimated").items()}

    def label_error(*languages: str) -> LabelError:
        wrong = sum(totals["wrong", language] for language in languages)
        return LabelError.of(wrong / 1e6, sum(estimated[language] for language in languages) / 1000)

    overall = label_error(*estimated) if estimated else None
    return Manifest(
        recordings=totals["recordings",],
        windows=totals["windows",],
        seconds={reason: milliseconds / 1000 for (reason,), milliseconds in group("reason").items()},
        kept=by_language("kept"),
        translated=by_language("translated"),
        licenses={name: milliseconds / 1000 for (name,), milliseconds in group("license").items()},
        faults={reason: count for (reason,), count in group("fault").items() if reason},
        files=sorted(files, key=lambda file: file.path),
        split_settings=settings.recipe.splits.model_dump(),
        owsmith_version=version("owsmith"),
        recipe=settings.recipe.model_dump(mode="json"),
        formats=[name for name in FORMATS if name in settings.formats],
        license=settings.license,
        exclusions=list(settings.exclusions),
        estimated_label_error=overall.estimate if overall else None,
        estimated_label_error_interval=overall.interval if overall else None,
        label_error_by_language={language: label_error(language) for language in estimated},
        not_pseudo_labelled={cause: count for (cause,), count in group("not_pseudo_labelled").items() if cause},
    )


def manifest_totals(manifest: Manifest) -> Totals:
    """Recover the totals from which a manifest was made."""
    durations: dict[tuple[str, ...], Seconds] = {
        ("reason", name): seconds for name, seconds in manifest.seconds.items()
    }
    durations |= {("license", name): seconds for name, seconds in manifest.licenses.items()}
    for name, table in (("kept", manifest.kept), ("translated", manifest.translated)):
        for language, columns in table.items():
            durations |= {(name, language, column): seconds for column, seconds in columns.items()}
    totals = Totals({key: round(1000 * seconds) for key, seconds in durations.items()})
    totals.update({("fault", reason): count for reason, count in manifest.faults.items()})
    totals.update({("not_pseudo_labelled", cause): count for cause, count in manifest.not_pseudo_labelled.items()})
    for language, error in manifest.label_error_by_language.items():
        totals["estimated", language] = round(1000 * error.seconds)
        totals["wrong", language] = round(1e6 * error.wrong_seconds)
    totals.update({("recordings",): manifest.recordings, ("windows",): manifest.windows})
    return totals
