"""The proof that a model's CUDA graphs give the eager path's answers, on this GPU, before any answer counts.

In half precision, rounding moves logits about as far as a small fault would. So besides the whole, two parts are
compared that rounding hardly touches: a replay with a plain run of the same kernels, and attention by itself.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from harness.errors import NotCapturable
from harness.models.attention import Layout, attend, fused_attention
from harness.models.predictor import Predictor
from harness.models.tokens import Tokens
from harness.runtime.buckets import Bucket, BucketLayout, Indices
from harness.runtime.graphs import GraphedStage, graphed
from harness.runtime.packed import PackedEncoder, PackedStage

FILLINGS = np.array([5, 8, 3, 6]), np.array([7, 2, 4])
"""The lengths in two batches of one bucket. Every model reads 8 tokens."""
ATTENTION_LENGTHS = np.array([3, 150, 1, 40, 64])
REPLAY_TOLERANCE = 1e-4
ROUNDING = {"fp32": 1e-3, "fp16": 0.03, "bf16": 0.15}
"""How far two orders of summing may move an output, as a share of the largest, or of 1."""


@torch.inference_mode()
@fused_attention()
def proven_graphs(predictor: Predictor, eager: list[PackedStage]) -> list[GraphedStage]:
    """The eager stages as graphs.

    Raises:
        NotCapturable: If they can't be captured, or give other outputs.
    """
    for encoder in dict.fromkeys(stage.encoder for stage in eager):
        for window in dict.fromkeys(encoder.shape.windows or [None]):
            _check_attention(encoder, window)
    stages, rounding = graphed(eager, predictor.continued), ROUNDING[eager[0].encoder.device.precision]
    one, other = FILLINGS
    _outputs(predictor, stages, one)
    replayed = _outputs(predictor, stages, other)
    _require_close(replayed, _outputs(predictor, eager, other), rounding, "its graphs and the eager path")
    for stage in stages:
        stage.graphs.clear()
    _require_close(replayed, _outputs(predictor, stages, other), REPLAY_TOLERANCE, "a replay and a run of its kernels")
    replayed, expected = (_outputs(predictor, path, one, one_leaves=True) for path in (stages, eager))
    _require_close(replayed, expected, rounding, "its graphs and the eager path")
    return stages


def _outputs(predictor: Predictor, stages: Sequence[Any], lengths: np.ndarray, *, one_leaves: bool = False) -> Tensor:
    """Of all stages, on seeded random tokens. With `one_leaves`, an example leaves at each encoder's first exit."""
    draw, outputs = np.random.default_rng(lengths), []
    for planned, stage, continued in zip(predictor.encoder_stages, stages, predictor.continued, strict=True):
        if not planned.start:
            tokenizer = planned.encoder.tokenizer
            ids = draw.integers(min(tokenizer.size, planned.encoder.model.config.vocab_size), size=lengths.sum())
            types = draw.integers(1 + tokenizer.types, size=lengths.sum())
            state = stage.begin(Tokens(ids, types, lengths, np.zeros(len(lengths), bool)))
        output, state = stage.run(state, 0 if continued else 1)
        outputs.append(output.cpu().flatten().clone())
        if one_leaves and continued and not planned.start:
            state = state.keep(np.arange(1, len(lengths)))
    return torch.cat(outputs)


def _check_attention(encoder: PackedEncoder, window: int | None) -> None:
    """For all tokens and for the first alone, on values that make any mix-up of examples plain."""
    device, heads, lengths = encoder.device, encoder.shape.heads, ATTENTION_LENGTHS
    indices = Indices(Bucket.of(lengths), device.where)
    indices.fill(lengths)
    values = np.random.default_rng(0).standard_normal(
        (indices.bucket.tokens, 3 * heads * encoder.head_size), np.float32
    )
    projected = torch.from_numpy(values).to(device.where, device.dtype)

    def attended(layout: Layout) -> Tensor:
        query, key, value = projected[: layout.tokens].chunk(3, dim=1)
        of_all = attend(query, key, value, layout, heads, window=window)[: lengths.sum()]
        of_firsts = attend(query[layout.first], key, value, layout, heads, window=window)[: len(lengths)]
        return torch.cat([of_all, of_firsts]).float().cpu()

    found, expected = attended(BucketLayout(indices)), attended(Layout(lengths, device.where))
    _require_close(found, expected, ROUNDING[device.precision] / 5, "attention in a bucket and on the eager path")


def _require_close(found: Tensor, expected: Tensor, tolerance: float, what: str) -> None:
    gap, limit = (found - expected).abs().max(), tolerance * expected.abs().max().clamp(min=1)
    if not gap <= limit:
        raise NotCapturable(f"On probe batches, {what} differ by {gap:.2g}, where rounding explains {limit:.2g}.")
