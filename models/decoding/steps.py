"""Run a decoder one token at a time over a batch of clips."""

from functools import cache
from threading import get_ident

import torch
from torch import Tensor

from owsmith.models.networks.blocks import Decoder
from owsmith.models.networks.cache import Cache, KeysAndValues

Memory = list[KeysAndValues]

# By thread. Each graph takes over the last one's memory, which the allocator would otherwise hold until it ran out.
_latest_graphs: dict[int, torch.cuda.CUDAGraph] = {}


def keep_clips(memory: Memory, clips: list[int]) -> Memory:
    """In place, since it is large. No clip may be named after its own place has been given to another."""
    for layer in memory:
        for part in layer:
            for place, clip in enumerate(clips):
                if place != clip:
                    part[place] = part[clip]
    return [(keys[: len(clips)], values[: len(clips)]) for keys, values in memory]


class Steps:
    """On a GPU a step is hundreds of tiny kernels, so it is recorded once as a CUDA graph, and replayed."""

    def __init__(self, decoder: Decoder, memory: Memory, primers: list[list[int]], most: int) -> None:
        self._decoder, self._memory, self.device = decoder, memory, memory[0][0].device
        self.is_static = self.device.type == "cuda"
        self._length = longest = max(map(len, primers))
        padding = torch.tensor([longest - len(primer) for primer in primers], device=self.device)
        self._cache = Cache(padding, -(-(longest + most) // 8) * 8, self.is_static)  # fused attention wants eights
        self._graph: torch.cuda.CUDAGraph | None = None
        self._tokens = torch.tensor([[0] * (longest - len(each)) + each for each in primers], device=self.device)
        self.logits = self._run()

    def _run(self) -> Tensor:
        return self._decoder.output(self._decoder(self._tokens, self._memory, self._cache)[:, -1]).float()

    def _record(self) -> torch.cuda.CUDAGraph:
        graph, stream, before = torch.cuda.CUDAGraph(), _recording_stream(get_ident()), _latest_graphs.get(get_ident())
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):  # not torch.cuda.graph, which would empty the allocator's cache each time
            graph.capture_begin(before.pool() if before else None, capture_error_mode="thread_local")
            self.logits = self._run()
            graph.capture_end()
        _latest_graphs[get_ident()] = graph
        return graph

    def follow(self, rows: Tensor) -> None:
        self._cache.follow(rows, self._length)

    def keep(self, clips: list[int]) -> None:
        self._memory = keep_clips(self._memory, clips)

    def advance(self, tokens: Tensor) -> None:
        self._length += 1
        if self._graph:
            self._tokens.copy_(tokens[:, None])
        else:
            self._tokens = tokens[:, None].clone()
            if not self.is_static:
                self.logits = self._run()
                return
            self._graph = self._record()
        self._graph.replay()


@cache
def _recording_stream(thread: int) -> torch.cuda.Stream:
    """One for all its graphs: cuBLAS keeps a workspace for each stream, and must set it up outside a recording."""
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        square = torch.ones(8, 8, device="cuda")
        torch.addmm(square[0], square, square @ square)
    return stream
