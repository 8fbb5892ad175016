"""What has been decided of a recording so far. It is small: the words stay in the evidence."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from owsmith.pipeline.measure.store import Measured
from owsmith.schemas.evidence import Line
from owsmith.schemas.reasons import Reason
from owsmith.schemas.units import Seconds


@dataclass(frozen=True)
class Selection:
    measured: Measured
    reasons: tuple[Reason | None, ...] = ()  # for each line; None while it is kept
    scores: tuple[float, ...] = ()
    lengths: tuple[Seconds, ...] = ()
    language: str = ""
    duplicate_of: Mapping[int, str] = field(default_factory=dict)
    split: str = "train"

    @property
    def id(self) -> str:
        return self.measured.recording.id

    @property
    def channel_id(self) -> str:
        return self.measured.recording.channel_id

    @property
    def kept(self) -> list[int]:
        return [index for index, reason in enumerate(self.reasons) if reason is None]

    @property
    def seconds(self) -> Seconds:
        return sum(self.lengths[index] for index in self.kept)

    @property
    def worth(self) -> float:
        """Of two copies, the one with more good seconds stays."""
        return round(sum(self.scores[index] * self.lengths[index] for index in self.kept), 3)

    def kept_lines(self) -> dict[int, Line]:
        if not (kept := self.kept):
            return {}
        lines = self.measured.evidence().lines
        return {index: lines[index] for index in kept}

    def dropping(self, reasons: Mapping[int, Reason]) -> "Selection":
        """A line keeps the first reason that it was given."""
        return replace(self, reasons=tuple(old or reasons.get(index) for index, old in enumerate(self.reasons)))
