"""The E-Branchformer layer (Kim et al., 2022): attention and a gated convolution side by side, then merged."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from owsmith.models.networks.blocks import Attention, FeedForward, LayerShape


@dataclass(frozen=True)
class Branch:
    """The sizes of the convolutional branch, and of the merge."""

    hidden: int
    kernel: int = 31
    merge_kernel: int = 31


class DepthwiseConvolution(nn.Conv1d):
    """Along time, over (clips, frames, channels)."""

    def __init__(self, channels: int, kernel: int) -> None:
        super().__init__(channels, channels, kernel, padding=kernel // 2, groups=channels)

    def forward(self, x: Tensor) -> Tensor:
        # Seen as an image of one row or one column, the frames are in channels-last order, and are not copied.
        # cuDNN is 9 times faster on a row. oneDNN's gradient is 7 times faster on a column, and can hang on a row.
        flat, padding = (2, (0, int(self.padding[0]))) if x.is_cuda else (3, (int(self.padding[0]), 0))
        image, kernel = x.unsqueeze(flat - 1).permute(0, 3, 1, 2), self.weight.unsqueeze(flat)
        result = functional.conv2d(image, kernel, self.bias, padding=padding, groups=self.groups)
        return result.squeeze(flat).transpose(1, 2)


class GatedConvolution(nn.Module):
    """The cgMLP: half of the hidden channels, convolved over time, gate the other half."""

    def __init__(self, shape: LayerShape, branch: Branch) -> None:
        super().__init__()
        half = branch.hidden // 2
        self.up, self.down = nn.Linear(shape.width, branch.hidden), nn.Linear(half, shape.width)
        self.gate_norm, self.gate_conv = shape.norm(half), DepthwiseConvolution(half, branch.kernel)
        self.dropout = nn.Dropout(shape.dropout)

    def forward(self, x: Tensor) -> Tensor:
        content, gate = functional.gelu(self.up(x)).chunk(2, dim=-1)
        return self.down(self.dropout(content * self.gate_conv(self.gate_norm(gate))))


class BranchformerLayer(nn.Module):
    def __init__(self, shape: LayerShape, branch: Branch, prompted: bool = False) -> None:
        super().__init__()
        shape = replace(shape, activation=nn.SiLU)
        self.macaron, self.macaron_norm = FeedForward(shape), shape.norm()
        self.attention, self.attention_norm = Attention(shape), shape.norm()
        self.local, self.local_norm = GatedConvolution(shape, branch), shape.norm()
        self.merge_conv = DepthwiseConvolution(2 * shape.width, branch.merge_kernel)
        self.merge = nn.Linear(2 * shape.width, shape.width)
        self.feed_forward, self.feed_forward_norm = FeedForward(shape), shape.norm()
        if prompted:
            self.cross_attention, self.cross_attention_norm = Attention(shape), shape.norm()
        self.final_norm, self.dropout = shape.norm(), nn.Dropout(shape.dropout)

    def forward(self, x: Tensor, prompt: Tensor | None = None, prompt_mask: Tensor | None = None) -> Tensor:
        x = x + 0.5 * self.dropout(self.macaron(self.macaron_norm(x)))
        both = self.dropout(torch.cat([self.attention(self.attention_norm(x)), self.local(self.local_norm(x))], dim=-1))
        x = x + self.dropout(self.merge(both + self.merge_conv(both)))
        x = x + 0.5 * self.dropout(self.feed_forward(self.feed_forward_norm(x)))
        if prompt is not None:
            memory = self.cross_attention.remember(prompt)
            x = x + self.dropout(self.cross_attention(self.cross_attention_norm(x), memory, prompt_mask))
        return self.final_norm(x)
