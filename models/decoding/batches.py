"""Fill batches from many recordings, and from many places in one, while each place goes on at its own pace."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from owsmith.schemas.transcript import Transcript
from owsmith.schemas.units import WINDOW_SAMPLES

Question = TypeVar("Question")
Answer = TypeVar("Answer")


@dataclass
class Job(Generic[Question, Answer]):
    """One recording. Each of its lanes yields a window, is sent what the model made of it, and may yield another."""

    lanes: deque[Generator[Question, Answer, None]]
    finish: Callable[[], Transcript]
    under_way: int = 0


def in_batches(
    jobs: Iterable[Job[Question, Answer]], size: int, answer: Callable[[list[Question]], list[Answer]]
) -> Iterator[Transcript]:
    """Lanes start in order, and results come in order. At most `size` recordings are open at a time."""
    coming = iter(jobs)
    opened: deque[Job[Question, Answer]] = deque()
    batch: list[tuple[Job[Question, Answer], Generator[Question, Answer, None], Question]] = []

    def resume(job: Job[Question, Answer], lane: Generator[Question, Answer, None], sent: Answer | None) -> None:
        try:
            batch.append((job, lane, next(lane) if sent is None else lane.send(sent)))
        except StopIteration:
            job.under_way -= 1

    while True:
        while len(batch) < size:
            if opened and (job := opened[-1]).lanes:
                job.under_way += 1
                resume(job, job.lanes.popleft(), None)
            elif len(opened) < size and (following := next(coming, None)):
                opened.append(following)
            else:
                break
        if not opened:
            return
        asked, batch = batch, []
        for (job, lane, _), result in zip(asked, answer([each[2] for each in asked]) if asked else [], strict=True):
            resume(job, lane, result)
        while opened and not opened[0].lanes and not opened[0].under_way:
            yield opened.popleft().finish()


def as_windows(clips: list[np.ndarray], device: str) -> Tensor:
    """Padded with silence to 30 s, as every model here was trained."""
    padded = np.zeros((len(clips), WINDOW_SAMPLES), np.float32)
    for row, clip in zip(padded, clips, strict=True):
        row[: len(clip)] = clip
    return torch.from_numpy(padded).to(device)
