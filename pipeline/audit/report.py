"""Turn a merged summary into the contents of report.json."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import tomli_w

from owsmith.pipeline.audit.channels import ChannelStats
from owsmith.pipeline.audit.finding_kinds import FINDING_KINDS
from owsmith.pipeline.audit.sampling import Moments, Sample, confidence_interval
from owsmith.pipeline.audit.summary import HISTOGRAM_BINS, HISTOGRAM_RANGES, Summary
from owsmith.schemas.corpus import THRESHOLD_SWEEP
from owsmith.schemas.label_error import LabelError
from owsmith.schemas.reasons import KEPT
from owsmith.schemas.recipe import Recipe

Report = dict[str, Any]

REPORT_VERSION = 1
_MAX_TABLE_ROWS = 500
_MAX_CHANNELS_IN_RECIPE = 20
_SECONDS_PER_EXTRA_LINE = 3  # such a line has no audio, and is ranked as if it had this much
_BREAKDOWNS = ("language", "script", "license", "captions", "split")


def _hours(seconds: float) -> float:
    return round(float(seconds) / 3600, 5)


def _toml(tables: dict[str, Any]) -> str:
    return tomli_w.dumps(tables).strip()


def _rank(finding: Report) -> tuple[float, str]:
    """Return the key by which findings are sorted: their hours times their kind's weight, the largest first."""
    hours = finding["hours"] + finding.get("line_count", 0) * _hours(_SECONDS_PER_EXTRA_LINE)
    return -finding["weight"] * hours, finding["kind"]


class _ReportBuilder:
    """Computes the sections of a report from a summary."""

    def __init__(self, summary: Summary, sample: Sample | None) -> None:
        self._summary = summary
        self._sample = sample
        self.channels = ChannelStats(summary.channels)
        self._duration = self.moments("duration")
        self.seconds = self._duration.y
        self.recordings = round(self.total("recordings"))

    def total(self, name: str) -> float:
        return float(self._summary.sums["total", name])

    def moments(self, *key: str) -> Moments:
        return Moments(*self._summary.sums[key].tolist())

    def ratio(self, name: str, sums: Moments) -> Report:
        """Return a ratio under `name`, and for a sample also its confidence interval."""
        fields: Report = {name: float(np.round(min(sums.x / sums.y, 1.0), 6)) if sums.y else None}
        if self._sample:
            fields[f"{name}_interval"] = confidence_interval(sums, self.recordings / self._sample.total_recordings)
        return fields

    def _affected_audio(self, section: str, name: str) -> Report:
        """Return the hours of an outcome or a finding, their share of all audio, and an estimate for the population."""
        sums = self.moments(section, name)
        # The ledger parts in which it never occurs have added nothing, so the denominator is taken from the totals.
        sums = self._duration._replace(x=sums.x, xx=sums.xx, xy=sums.xy)
        fields = {"hours": _hours(sums.x)} | self.ratio("share", sums)
        if self._sample:
            fields["estimated_hours"] = _hours((fields["share"] or 0.0) * self._sample.total_seconds)
        return fields

    def _affected_recordings(self, section: str, name: str) -> int:
        return int(self._summary.sums["affected_recordings", section, name])

    def _channel_findings(self) -> Iterator[tuple[str, Report]]:
        for name, mask in self.channels.findings.items():
            if mask.any():
                seconds = float(self.channels.seconds[mask].sum())
                fields = {
                    "hours": _hours(seconds),
                    "share": round(seconds / (self.seconds or 1), 6),
                    "recording_count": round(self.channels["recordings"][mask].sum()),
                    "source_count": int(mask.sum()),
                    "sources": [row["channel_id"] for row in self.channels.largest(_MAX_TABLE_ROWS, name)],
                }
                yield name, fields

    def _recording_findings(self) -> Iterator[tuple[str, Report]]:
        for (name,) in self._summary.section("finding"):
            fields = self._affected_audio("finding", name)
            fields["recording_count"] = self._affected_recordings("finding", name)
            if name == "unspoken_lines":
                fields["line_count"] = round(self.total("extra_lines"))
            # The rank of such an example is its affected seconds, negated.
            fields["recordings"] = [
                {"recording_id": example.recording_id, "channel_id": example.details, "hours": _hours(-example.rank)}
                for example in self._summary.examples["finding", name]
            ]
            yield name, fields

    def findings(self, recipe: Recipe) -> list[Report]:
        """Return all findings, the most important first."""
        findings = []
        for name, fields in (*self._recording_findings(), *self._channel_findings()):
            kind = FINDING_KINDS[name]
            change = kind.change(recipe, fields.get("sources", [])[:_MAX_CHANNELS_IN_RECIPE])
            description: Report = {
                "kind": name,
                "title": kind.title,
                "meaning": kind.meaning,
                "mend": kind.fix,
                "weight": kind.weight,
                "setting": change and kind.setting,
                "recipe": change and _toml(change),
            }
            findings.append(description | fields)
        return sorted(findings, key=_rank)

    def breakdown(self, section: str, *key_columns: str) -> list[Report]:
        """Return a table of hours by group, largest first. `key_columns` name the parts of each group's key."""
        rows: list[Report] = [
            dict(zip(key_columns, key, strict=True))
            | {"hours": _hours(seconds), "kept_hours": _hours(kept_seconds), "recordings": round(count)}
            for key, (seconds, kept_seconds, count) in self._summary.section(section).items()
        ]
        return sorted(rows, key=lambda row: -row["hours"])[:_MAX_TABLE_ROWS]

    def channel_breakdown(self) -> list[Report]:
        return [
            {"name": row["channel_id"]} | {name: row[name] for name in ("hours", "kept_hours", "recordings")}
            for row in self.channels.largest(_MAX_TABLE_ROWS)
        ]

    def outcomes(self) -> list[Report]:
        """Return the hours of each outcome: `kept` first, then the largest."""
        rows = [
            {"outcome": name}
            | self._affected_audio("outcome", name)
            | {"recordings": self._affected_recordings("outcome", name)}
            for (name,) in self._summary.section("outcome")
        ]
        return sorted(rows, key=lambda row: (row["outcome"] != KEPT, -row["hours"]))

    def label_error(self, section: str, name: str) -> Report:
        """Return under `name` the estimated label error in a section, with its interval, overall and by language."""
        by_language = {language: sums.tolist() for (language,), sums in self._summary.section(section).items()}
        overall = LabelError.of(*map(sum, zip(*by_language.values(), strict=True))) if by_language else None
        errors = {language: LabelError.of(*sums) for language, sums in by_language.items()}
        return {
            name: overall and overall.estimate,
            f"{name}_interval": overall and overall.interval,
            f"{name}_by_language": {
                language: {"estimate": error.estimate, "interval": error.interval} for language, error in errors.items()
            },
        }

    def histograms(self) -> Report:
        histograms = {}
        for (name,), counts in self._summary.section("histogram").items():
            if counts.any():
                edges = np.linspace(*HISTOGRAM_RANGES[name], HISTOGRAM_BINS + 1).round(3).tolist()
                right, bad = counts.astype(int).tolist()
                histograms[name] = {"edges": edges, "right": right, "bad": bad}
        return histograms

    def threshold_curves(self, recipe: Recipe) -> Report:
        """Return the hours that a build would keep at the recipe's minimum score and above, and their label error."""
        if self.total("without_curve"):
            return {}
        now, sums = recipe.filter.min_score, self._summary.sums
        curve = zip(*(sums["curve", name].tolist() for name in ("min_score", "wrong", "estimated")), strict=True)
        # No line scores less than `now`, so a lower value keeps what that does.
        points = {max(value, now): kept for value, kept in zip(THRESHOLD_SWEEP["min_score"], curve, strict=True)}
        figures = {
            "now": now,
            "values": list(points),
            "hours": [_hours(seconds) for seconds, _, _ in points.values()],
            "label_error": [round(wrong / total, 6) if total else None for _, wrong, total in points.values()],
            "recipes": [_toml({"filter": {"min_score": value}}) for value in points],
        }
        return {"filter.min_score": figures}

    def mislabelled_lines(self) -> list[Report]:
        """Return the sampled bad lines in order. A translation that was kept has no reason, so it is given one."""
        examples = self._summary.examples.get(("mislabelled",), [])
        return [
            example.details | {"reason": example.details["reason"] or "translation"}
            for example in sorted(examples, key=lambda example: (example.recording_id, example.line))
        ]


def _describe_sample(sample: Sample) -> Report:
    return {"seed": sample.seed, "of_hours": _hours(sample.total_seconds), "of_recordings": sample.total_recordings}


def differing_settings(first: Recipe, second: Recipe) -> dict[str, list[str]]:
    """Return the two values of each setting in which two recipes differ, as JSON."""
    ours, theirs = first.model_dump(mode="json"), second.model_dump(mode="json")
    return {
        f"{table}.{name}": [json.dumps(each, ensure_ascii=False) for each in (value, theirs[table][name])]
        for table, settings in ours.items()
        for name, value in settings.items()
        if value != theirs[table][name]
    }


def make_report(summary: Summary, sample: Sample | None, recipe: Recipe) -> Report:
    """Return the statistics of report.json, which is all of it but the clips, the timelines and the input's names."""
    builder = _ReportBuilder(summary, sample)
    bad_lines = builder.moments("bad_lines")
    kept = builder.moments("outcome", KEPT)
    hours_by = {name: builder.breakdown(name, "name") for name in _BREAKDOWNS}
    return {
        "findings": builder.findings(recipe),
        "hours": _hours(builder.seconds),
        "kept_hours": _hours(kept.x),
        **builder.ratio("kept_share", kept),
        "relabelled_hours": _hours(builder.total("relabelled_seconds")),
        "recordings": builder.recordings,
        "source_count": builder.channels.size,
        "lines": round(builder.total("lines")),
        "judged_lines": round(bad_lines.y),
        "bad_lines": round(bad_lines.x),
        "doubtful_lines": round(builder.total("doubtful")),
        **builder.ratio("bad_line_share", bad_lines),
        **builder.label_error("kept_label_error", "estimated_label_error"),
        **builder.label_error("input_label_error", "estimated_input_label_error"),
        "sample": _describe_sample(sample) if sample else None,
        "outcomes": builder.outcomes(),
        "hours_by": hours_by | {"channel": builder.channel_breakdown()},
        "language_matrix": builder.breakdown("languages", "tagged", "read", "heard"),
        "histograms": builder.histograms(),
        "thresholds": builder.threshold_curves(recipe),
        "sources": builder.channels.worst(_MAX_TABLE_ROWS),
        "style_outliers": builder.channels.style_outliers(_MAX_TABLE_ROWS),
        "mislabelled": builder.mislabelled_lines(),
        "format_version": REPORT_VERSION,
    }
