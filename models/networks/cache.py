"""The keys and values of the tokens decoded so far, so that each step computes only its own."""

from typing import NamedTuple

import torch
from torch import Tensor

KeysAndValues = tuple[Tensor, Tensor]


class Cache:
    """Rows of different lengths are padded on the left, so that all of them write to the same slot at each step.

    A `static` cache always shows all its slots, behind a mask. Its steps then have one shape and read no Python
    state, which is what a CUDA graph needs.
    """

    def __init__(self, padding: Tensor, capacity: int, static: bool = False) -> None:
        self.padding, self.capacity, self.static = padding, capacity, static
        self.stores: dict[int, Tensor] = {}  # by layer: keys or values, row, head, slot, channel
        self.shown = capacity if static else 0
        self._used = torch.zeros((), dtype=torch.long, device=padding.device)

    def admit(self, count: int) -> Tensor:
        """Make room for the next tokens, and give their positions in each row."""
        self.slots = self._used + torch.arange(count, device=self._used.device)
        self._used += count
        self.shown = self.capacity if self.static else self.shown + count
        others, own = torch.arange(self.shown, device=self._used.device), self.slots[:, None]
        # Padding attends to itself, since a token that attends to nothing would fill the cache with NaN.
        self.mask = (others <= own) & (others >= torch.minimum(self.padding[:, None, None, None], own))
        return (self.slots - self.padding[:, None]).clamp(min=0)

    def layer(self, index: int) -> "LayerCache":
        return LayerCache(self, index)

    def follow(self, rows: Tensor, length: int) -> None:
        """Let each row go on from the one that `rows` names for it. With as many rows, it is done in place."""
        in_place = len(rows) == len(self.padding)
        self.padding = self.padding if in_place else self.padding[rows]  # rows only change places within a clip
        for number, store in self.stores.items():
            if not in_place:
                self.stores[number] = store.new_empty(2, len(rows), *store.shape[2:])
            self.stores[number][..., :length, :] = store[..., :length, :].index_select(1, rows)


class LayerCache(NamedTuple):
    cache: Cache
    number: int

    @property
    def mask(self) -> Tensor:
        return self.cache.mask

    def extend(self, new: KeysAndValues) -> KeysAndValues:
        cache, (rows, heads, _, channels) = self.cache, new[0].shape
        if self.number not in cache.stores:
            make = new[0].new_zeros if cache.static else new[0].new_empty
            cache.stores[self.number] = make((2, rows, heads, cache.capacity, channels))
        keys, values = cache.stores[self.number].index_copy_(3, cache.slots, torch.stack(new))[..., : cache.shown, :]
        return keys, values
