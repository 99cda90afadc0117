"""Any sequence classifier of transformers as one stage. It is run whole, in transformers' own code.

Shapes: B examples, padded to S tokens.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from inspect import signature
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from harness.device import Device
from harness.errors import Declined
from harness.models.attention import masked_mean
from harness.models.encoder import Encoder
from harness.models.flops import Shape
from harness.models.heads import Head, new_linear
from harness.models.pooling import Pooling
from harness.models.predictor import Classifier, CustomStage
from harness.models.tokens import Batch, Tokenizer, Tokens
from harness.tasks.task import Inputs

NO_LAYERS = "it needs a model's layers, and accelbench runs this one whole, in transformers' code"


class OpaqueClassifier(CustomStage):
    """A complete model of an architecture that has no adapter. It can be trained and run, but not taken apart."""

    kind = "transformers"
    order: Tensor
    """For each output, the model's own."""
    offset: Tensor
    factor: Tensor

    def __init__(
        self,
        tokenizer: Tokenizer,
        outputs: int,
        *,
        config: dict[str, Any],
        shape: dict[str, Any],
        pooling: Pooling,
        pads: bool,
        model: Any = None,
    ) -> None:
        """Without a `model`, the weights are left for stored ones to replace.

        Args:
            pooling: With `mean`, the model is a bare encoder, and a linear layer reads its tokens' mean.
            pads: Whether padding leaves an example's logits as they are. Otherwise lengths are run apart.
        """
        from harness.models import configurations

        super().__init__(tokenizer, outputs, config=config, shape=shape, pooling=pooling, pads=pads)
        self.shape = Shape.restored(shape)
        self.layer_count, self.width = self.shape.depth, self.shape.width
        if pooling == "mean":
            self.model = model or configurations.new_model(config)
            self.model.pooler = None
            self.linear: nn.Linear | None = new_linear(self.shape.width, outputs)
        else:
            self.model = model or configurations.new_classifier(config)
            self.linear = None
        self._arguments = {"return_dict": True}
        if "use_cache" in signature(self.model.forward).parameters:
            self._arguments["use_cache"] = False
        self.register_buffer("order", torch.arange(outputs))
        self.register_buffer("offset", torch.zeros(outputs, dtype=torch.float64))
        self.register_buffer("factor", torch.ones((), dtype=torch.float64))

    @property
    def encoder(self) -> Encoder:
        """A method that asks for it declines."""
        raise Declined(NO_LAYERS)

    @property
    def head(self) -> Head:
        raise Declined(NO_LAYERS)

    @property
    def new_weights(self) -> set[nn.Parameter]:
        """Those that train at `head_learning_rate`: of the linear layer that gives the logits."""
        return set((self.linear or last_linear(self.model)[1]).parameters())

    @property
    def as_it_came(self) -> bool:
        """Whether transformers' classifier gives its logits, in whatever order."""
        return self.linear is None and bool(self.factor == 1) and not self.offset.any()

    def reorder(self, outputs: Sequence[int]) -> None:
        """Give those outputs, in that order."""
        self.order, self.offset = self.order[list(outputs)], self.offset[list(outputs)]

    def rescale(self, offset: float, factor: float) -> None:
        """Give `offset + factor * z` in place of z."""
        self.offset, self.factor = offset + factor * self.offset, factor * self.factor

    def shift(self, offsets: Tensor) -> None:
        """Add a number to each logit."""
        self.offset = self.offset + offsets.to(self.offset)

    def flops(self, inputs: Inputs) -> np.ndarray:
        return self.shape.classifier_flops(self.tokenizer.encode(inputs).lengths, self.outputs)

    def for_inference(self, device: Device) -> Self:
        """In the run's precision, like its rivals. Buffers, such as rotary frequencies, stay as they are."""
        copy = super().for_inference(device)
        for weight in copy.model.parameters():
            weight.data = weight.data.to(device.dtype)
        return copy

    def forward(self, batch: Batch) -> Tensor:
        """Logits [B, outputs]."""
        tokens = batch.tokens(self.tokenizer)
        groups = self._groups(tokens)
        logits = torch.cat([self.padded_logits(tokens.take(group)) for group in groups])
        logits = logits[torch.from_numpy(np.concatenate(groups).argsort()).to(logits.device)]
        return (self.offset + self.factor * logits[:, self.order].double()).float()

    def _groups(self, tokens: Tokens) -> list[np.ndarray]:
        """The examples that can run together, and give what each would alone."""
        config, examples = self.model.config, np.arange(len(tokens.lengths))
        if self._padding_id(tokens) is None:
            return list(examples[:, None])
        traits = [np.zeros_like(examples) if self.settings["pads"] else tokens.lengths]
        if config.is_encoder_decoder:  # BART and T5 want as many end tokens in each example of a batch
            traits.append(np.add.reduceat(np.isin(tokens.ids, config.eos_token_id), tokens.starts))
        _, numbers = np.unique(traits, axis=1, return_inverse=True)
        return [examples[numbers == number] for number in range(numbers.max() + 1)]

    def _padding_id(self, tokens: Tokens) -> int | None:
        """The model's own, or where it has none, as GPT-2, any that these examples don't use."""
        own = getattr(self.model.config.get_text_config(), "pad_token_id", None)
        if own is not None:
            return own
        unused = np.setdiff1d(np.arange(self.tokenizer.size), tokens.ids)
        return int(unused[0]) if len(unused) else None

    def padded_logits(self, tokens: Tokens) -> Tensor:
        """The model's own outputs, from one call."""
        ids, types, mask = torch.from_numpy(tokens.padded()).to(self.order.device)
        padding = self._padding_id(tokens)
        fed = {"input_ids": ids.masked_fill(mask == 0, padding or 0), "attention_mask": mask}
        if self.tokenizer.types:
            fed["token_type_ids"] = types
        with _padding_with(self.model.config.get_text_config(), padding):
            output = self.model(**fed, **self._arguments)
        if self.linear is None:
            return output.logits
        with torch.autocast(mask.device.type, enabled=False):
            return self.linear(masked_mean(output.last_hidden_state, mask))


CompleteModel = Classifier | OpaqueClassifier


def last_linear(model: Any) -> tuple[str, nn.Linear]:
    """The layer that gives the logits of one of transformers' classifiers, with its path."""
    in_base = set(model.base_model.modules())
    linears = [(path, module) for path, module in model.named_modules() if isinstance(module, nn.Linear)]
    return [(path, module) for path, module in linears if module not in in_base][-1]


@contextmanager
def _padding_with(config: Any, padding: int | None) -> Iterator[None]:
    """A decoder finds each example's last token by it."""
    own, config.pad_token_id = getattr(config, "pad_token_id", None), padding
    try:
        yield
    finally:
        config.pad_token_id = own
