"""Gather the calls that several threads make of one network into batches of a fixed size, to fill a GPU."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Future

import torch
from torch import Tensor

_Request = tuple[tuple[Tensor, ...], Future[Tensor]]


class FixedBatches:
    """Wraps a function of batches, so that each thread calls it with a single example.

    Examples of the same shapes that are waiting go in one batch, and a short batch is filled up with copies. So the
    kernels see few shapes, and an example's result does not depend on which others happened to be waiting.
    """

    def __init__(self, function: Callable[..., Tensor], size: int) -> None:
        self._function, self._size = function, size
        self._waiting: dict[tuple[torch.Size, ...], deque[_Request]] = defaultdict(deque)
        self._running = threading.Lock()

    def _run_batch(self, waiting: deque[_Request]) -> None:
        examples, futures = zip(*(waiting.popleft() for _ in range(min(len(waiting), self._size))), strict=True)
        filled = [*examples, *[examples[0]] * (self._size - len(examples))]
        try:
            outputs = self._function(*map(torch.stack, zip(*filled, strict=True)))
        except BaseException as error:  # each caller raises it
            for future in futures:
                future.set_exception(error)
        else:
            for future, output in zip(futures, outputs, strict=False):
                future.set_result(output)

    @torch.inference_mode()
    def __call__(self, *example: Tensor) -> Tensor:
        if self._size == 1:
            return self._function(*(tensor[None] for tensor in example))[0]
        waiting, future = self._waiting[tuple(tensor.shape for tensor in example)], Future[Tensor]()
        waiting.append((example, future))
        while not future.done():
            with self._running:
                if not future.done():
                    self._run_batch(waiting)
        return future.result()
