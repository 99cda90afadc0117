"""What has to be found out about an opaque model by running it: its FLOPs, its length, and whether it may be padded."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from harness.models.flops import CountedShape
from harness.models.opaque import OpaqueClassifier
from harness.models.tokens import Tokenizer, Tokens
from harness.tasks.task import Inputs

COUNTED_LENGTHS = np.array([8, 12, 16])
"""The parabola through three counts is exact wherever every token attends to all others, or to all before it."""
TEXT = "the parcel came late"
UNBOUNDED = 100_000
"""A limit above this is transformers' way to say that there is none."""
USUAL_LONGEST = 512
PADDING_TOLERANCE = 1e-3


def _example(tokenizer: Tokenizer, length: int) -> np.ndarray:
    """The ids of a text of that length. It keeps its last token, which some models look for."""
    ids = tokenizer.encode(Inputs([(TEXT,)])).ids.astype(np.int64)
    return np.append(np.resize(ids[:-1], length - 1), ids[-1])


@torch.enable_grad()  # without, the counter fails where a module is handed a slice of a weight
def counted_shape(model: Any, tokenizer: Tokenizer) -> CountedShape:
    """`model` is transformers' classifier. Its weights may hold anything."""
    examples, counts = [_example(tokenizer, length) for length in COUNTED_LENGTHS], []
    for ids in map(torch.from_numpy, examples):
        # The counter has no formula for a CPU's fused attention.
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            model(input_ids=ids[None], attention_mask=torch.ones_like(ids)[None])
        counts.append(counter.get_total_flops())
    powers = np.vander(COUNTED_LENGTHS, increasing=True)
    constant, linear, square = np.linalg.solve(powers, counts).round(3).tolist()
    config = model.config.get_text_config()
    decoder = getattr(config, "decoder_layers", 0) or getattr(config, "num_decoder_layers", 0)
    return CountedShape(
        depth=config.num_hidden_layers + (decoder if config.is_encoder_decoder else 0),
        width=config.hidden_size,
        feed_forward=getattr(config, "intermediate_size", None) or 4 * config.hidden_size,
        heads=getattr(config, "num_attention_heads", 1),
        polynomial=(constant, linear, square),
    )


def longest(model: Any, tokenizers_limit: int) -> int:
    """The most tokens that have a position."""
    for name, module in model.named_modules():
        if name.endswith("position_embeddings") and isinstance(module, nn.Embedding) and module.padding_idx is not None:
            return module.num_embeddings - module.padding_idx - 1  # counted on from the padding, as in RoBERTa
    stated = getattr(model.config.get_text_config(), "max_position_embeddings", 0)
    if stated > 0:
        return stated
    return tokenizers_limit if tokenizers_limit < UNBOUNDED else USUAL_LONGEST


@torch.no_grad()
def ignores_padding(stage: OpaqueClassifier) -> bool:
    """Whether a short example gives the same logits beside a long one. MobileBERT's last token sees its neighbour."""
    short, long = (_example(stage.tokenizer, length) for length in COUNTED_LENGTHS[[0, -1]])
    ids, lengths = np.concatenate([short, long]), np.array([len(short), len(long)])
    both = Tokens(ids, np.zeros_like(ids), lengths, np.zeros(2, bool))
    [alone], [padded, _] = stage.padded_logits(both.take(np.arange(1))), stage.padded_logits(both)
    if not torch.allclose(padded, alone, rtol=0, atol=PADDING_TOLERANCE * float(alone.abs().max())):
        return False

    # A leak may be too small to show in one example. With none, what the padding holds can't move a single bit.
    def disturb(table: nn.Module, given: object, vectors: Tensor) -> Tensor:
        vectors = vectors.clone()
        vectors[0, len(short) :] += torch.arange(vectors.shape[-1]).cos()
        return vectors

    with stage.model.get_input_embeddings().register_forward_hook(disturb):
        return torch.equal(stage.padded_logits(both)[0], padded)
