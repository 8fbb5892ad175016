"""Test the chunked softmax against plain autograd. test_espnet.py has the losses against ESPnet's."""

import pytest
import torch
from small_models import OWSM, OWSM_CTC, small
from tones import tone_row
from torch import nn

from owsmith.models.chunked_softmax import chunked_softmax
from owsmith.models.losses import LabelCounts, losses
from owsmith.models.tokens.multitask import ctc_example, decoder_example

pytestmark = pytest.mark.model_free

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
KINDS = [(OWSM, decoder_example), (OWSM_CTC, ctc_example)]


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr("owsmith.models.chunked_softmax._MAX_LOGITS_PER_CHUNK", {"cpu": 20_000, "cuda": 20_000})


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("projects", [False, True])
@pytest.mark.parametrize(("bf16", "tolerance"), [(False, 1e-5), (True, 2e-2)])
def test_values_and_gradients_are_those_of_whole_logits(small_chunks, device, projects, bf16, tolerance):
    torch.manual_seed(0)
    head, projection = nn.Linear(16, 1001).to(device), nn.Linear(1001, 16, bias=False).to(device)
    states = torch.randn(3, 25, 16, device=device, requires_grad=True)
    tokens = torch.rand(3, 25, 1001, device=device).argsort(-1)[..., :7]
    logits = head(states)
    plain = [logits.log_softmax(-1).gather(-1, tokens), logits.logsumexp(-1), projection(logits.softmax(-1))][
        : 2 + projects
    ]
    with torch.autocast(device, torch.bfloat16, bf16):
        chunked = chunked_softmax(head, states, tokens, projection if projects else None)[: len(plain)]
    output_gradients, inputs = (
        [*map(torch.randn_like, plain)],
        [states, head.weight, head.bias, projection.weight][: 3 + projects],
    )
    expected, actual = (
        [*outputs, *torch.autograd.grad(outputs, inputs, output_gradients)] for outputs in (plain, chunked)
    )
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours - theirs).norm() < tolerance * theirs.norm()


def test_a_confident_model_keeps_its_small_gradient_in_bf16():
    head, label = nn.Linear(8, 100), torch.zeros(50, 1, dtype=torch.long)
    head.weight.data[:], head.bias.data[:], head.bias.data[0] = 0, 0, 12
    with torch.autocast("cpu", torch.bfloat16):
        chunked_softmax(head, torch.ones(50, 8), label).log_probs.sum().backward()
    assert head.bias.grad[0].item() == pytest.approx(50 * 99 * torch.tensor(-12.0).exp().item(), rel=0.02)


@pytest.mark.parametrize(("config", "example"), KINDS)
def test_no_frames_by_vocabulary_tensor_is_kept_for_the_backward_pass(config, example):
    model, shapes = small(config), []
    with torch.autograd.graph.saved_tensors_hooks(lambda it: shapes.append(it.shape) or it, lambda it: it):
        losses(model.network, torch.randn(2, 160_000), [example(model.vocabulary, tone_row(0))] * 2)
    wide = [shape for shape in shapes if any(0 <= size - model.vocabulary.size < 64 for size in shape)]
    assert wide
    assert max(shape.numel() for shape in wide) == model.vocabulary.size * config.width


@pytest.mark.parametrize(("config", "example"), KINDS)
def test_pieces_of_a_batch_add_up_and_unlabelled_clips_add_nothing(config, example):
    model, audio = small(config), torch.randn(4, 32_000)
    rows = [tone_row(0), tone_row(1, [1, 1, 2]), tone_row(2, target="deu", transcript=None), tone_row(3)]
    examples = [example(model.vocabulary, row) for row in rows]
    examples[3] = examples[3]._replace(target=None, transcript=None)
    counts = LabelCounts.of(examples)
    parts = [losses(model.network, audio[at, None], [examples[at]], counts=counts)["loss"].item() for at in range(4)]
    assert (counts[:2], parts[3]) == ((3, 2), 0)
    assert sum(parts) == pytest.approx(losses(model.network, audio[:3], examples[:3])["loss"].item(), rel=1e-5)
