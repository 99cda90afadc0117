"""Layer dropping (Sajjad et al. 2020): delete some layers of the pre-trained model, then fine-tune it.

Departure: the contribution-based scheme drops a given number of layers, not those over a threshold of similarity.
"""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
import torch
from torch.nn.functional import cosine_similarity

from harness import Batch, Classifier, Context, Encoder, Predictor, Setup, StaticMethod

Scheme = Literal["top", "bottom", "odd", "even", "symmetric", "contribution"]
SIMILARITY_ROWS, BATCH_SIZE = 512, 32


def dropped(scheme: Scheme, count: int, depth: int, similarities: Sequence[float] = ()) -> list[int]:
    """The layers to delete, counted from 1."""
    layers = list(range(1, depth + 1))
    in_order = {
        "top": layers[::-1],
        "bottom": layers,
        "odd": layers[::2][::-1],
        "even": layers[1::2][::-1],
        "symmetric": layers[(depth - count) // 2 :],
        "contribution": [int(index) + 1 for index in np.argsort(similarities)[::-1]],
    }
    return sorted(in_order[scheme][:count])


@torch.no_grad()
def similarities(encoder: Encoder, context: Context) -> list[float]:
    """For each layer, the mean cosine between a token's state before and after it."""
    rows = np.random.RandomState(context.seed).permutation(len(context.train))[:SIMILARITY_ROWS]
    cosines = []
    encoder.to(context.device.where).eval()
    batches = np.split(rows, range(BATCH_SIZE, len(rows), BATCH_SIZE))
    for chosen in context.passes(context.train.inputs, batches, BATCH_SIZE):
        with context.device.autocast():
            states = torch.stack(encoder.walk(Batch(context.train.inputs, chosen)).states)
        cosines.append(cosine_similarity(states[:-1].float(), states[1:].float(), dim=-1))
    return torch.cat(cosines, dim=1).mean(1).tolist()


class LayerDropping(StaticMethod):
    """The backbone without some layers, fine-tuned."""

    name = "layer-dropping"
    title = "Layer dropping"
    version = 1
    family = "pruning"
    several_labels = True

    scheme: Scheme = "contribution"
    """Which layers go. `top` is BERT-nL; `odd` and `even` drop every other one from the top, and so half at most."""

    def depths(self, backbone_depth: int) -> Sequence[int]:
        if self.scheme in ("odd", "even"):
            return range(backbone_depth - backbone_depth // 2, backbone_depth)
        return super().depths(backbone_depth)

    def for_target(self, setup: Setup, target: float) -> Self:
        setup.backbone.require_layers()
        return super().for_target(setup, target)

    def train(self, context: Context) -> Predictor:
        whole, depth = context.pretrained(), context.setup.backbone.shape.depth
        measured = similarities(whole.encoder, context) if self.scheme == "contribution" else ()
        gone = dropped(self.scheme, depth - self.layers, depth, measured)
        whole.encoder.keep_layers([layer for layer in range(1, depth + 1) if layer not in gone])
        model = Classifier(whole.encoder, whole.head)
        context.fit(model, self)
        return Predictor([model])
