"""Stages, and the predictor: the ordered stages that every method's training ends in."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from copy import deepcopy
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from harness.device import Device
from harness.models.blend import Blend
from harness.models.cutting import keep_entries, keep_inputs, keep_outputs
from harness.models.encoder import Encoder
from harness.models.heads import CustomHead, Head
from harness.models.int8 import is_int8
from harness.models.tokens import Batch, Tokenizer
from harness.tasks.task import Inputs


class BaseStage(nn.Module, ABC):
    """What every stage tells of itself. It is a `Stage` of an encoder, which the runtimes run, or a `CustomStage`."""

    @property
    @abstractmethod
    def tokenizer(self) -> Tokenizer:
        """The first stage's gives the lengths that an exit rule reads."""

    @property
    @abstractmethod
    def outputs(self) -> int:
        """The number of logits."""

    @property
    @abstractmethod
    def signals(self) -> int:
        """How many numbers follow the logits in its output, for the exit rule to read."""

    @property
    @abstractmethod
    def layer_count(self) -> int:
        """The transformer layers that it alone runs."""

    @abstractmethod
    def flops(self, inputs: Inputs) -> np.ndarray:
        """[examples] what it alone costs."""

    def flops_spent(self, inputs: Inputs, signals: np.ndarray | None) -> np.ndarray:
        """[examples] the same, in a run that gave those signals [examples, signals]."""
        return self.flops(inputs)

    @property
    def continues(self) -> bool:
        """Whether it goes on from the hidden states of the stage before it."""
        return False

    def cut(self, inputs: Inputs) -> np.ndarray:
        """[examples] whether each is longer than the stage reads."""
        return self.tokenizer.encode(inputs).cut

    def shift(self, offsets: Tensor) -> None:
        """Add `offsets` [outputs] to its logits, for good. That is how several labels get their thresholds."""
        raise NotImplementedError(f"{type(self).__name__} needs a `shift`, by which several labels get thresholds.")


class Stage(BaseStage):
    """Layers `start + 1` to `stop` of an encoder, and a head on the last of them.

    With `start` 0 it begins from the text. Otherwise it continues from the stage before it.
    """

    def __init__(self, encoder: Encoder, head: Head | CustomHead, start: int, stop: int) -> None:
        super().__init__()
        self.encoder, self.head, self.start, self.stop = encoder, head, start, stop

    @property
    def tokenizer(self) -> Tokenizer:
        return self.encoder.tokenizer

    @property
    def outputs(self) -> int:
        return self.head.linear.out_features

    @property
    def signals(self) -> int:
        return self.head.signals

    @property
    def layer_count(self) -> int:
        return self.stop - self.start

    @property
    def continues(self) -> bool:
        return self.start > 0

    def flops(self, inputs: Inputs) -> np.ndarray:
        lengths = self.tokenizer.encode(inputs).lengths
        embeddings = 0 if self.continues else self.encoder.shape.embedding_flops(lengths)
        shapes = self.encoder.layer_shapes
        layers = sum(shapes[index].layer_flops(lengths, index) for index in range(self.start, self.stop))
        return np.asarray(embeddings + layers + self.head.flops(lengths))

    def shift(self, offsets: Tensor) -> None:
        self.head.linear.bias.data += offsets


class Classifier(Stage):
    """A complete model: the stage that runs a whole encoder."""

    head: Head

    def __init__(self, encoder: Encoder, head: Head) -> None:
        super().__init__(encoder, head, 0, len(encoder.layers))

    def forward(self, batch: Batch) -> Tensor:
        """Logits [batch, outputs]."""
        return self.head(self.encoder(batch, last_only=True)[-1])

    def reorder(self, outputs: Sequence[int]) -> None:
        """Give those outputs, in that order."""
        for weight in self.head.linear.parameters():
            weight.data = weight.data[list(outputs)]

    def rescale(self, offset: float, factor: float) -> None:
        """Give `offset + factor * z` in place of z."""
        self.head.rescale(offset, factor)

    def keep_dimensions(self, kept: list[int]) -> None:
        """Cut its encoder's width down to those dimensions, and its head's alike."""
        self.encoder.keep_dimensions(kept)
        keep_inputs(self.head.pooler, kept)
        keep_outputs(self.head.pooler, kept)
        if self.head.norm:
            keep_entries(self.head.norm, kept)
        keep_inputs(self.head.linear, kept)


class CustomStage(BaseStage):
    """A stage of a method's own design, which need not be a transformer. Every runtime runs its `forward`.

    That takes a `Batch`, reads `batch.tokens(self.tokenizer)`, and gives [batch, outputs + signals] on the device of
    its weights. The stage also needs a `kind`, and `flops(inputs)`, in which a multiply-add counts as two.

    It is stored as its `kind`, what it hands to this constructor, and its `state_dict`. It is made again by calling
    its own constructor with the same arguments, the settings by keyword.
    """

    KINDS: ClassVar[dict[str, type["CustomStage"]]] = {}
    kind: ClassVar[str]
    reads_logits: ClassVar[bool] = False
    """Whether `forward` is also given the logits of the stages before it, [stages, batch, outputs]."""
    signals: int = 0
    layer_count: int = 0
    width: int = 0
    """Of those layers. Tables warn where it is not the baseline's."""

    def __init_subclass__(cls, **more: Any) -> None:
        super().__init_subclass__(**more)
        if "kind" in vars(cls):
            cls.KINDS[cls.kind] = cls

    def __init__(self, tokenizer: Tokenizer, outputs: int, **settings: Any) -> None:
        """A stage with no tokenizer of its own takes the backbone's. The settings are values that JSON can hold."""
        super().__init__()
        self._tokenizer, self._outputs, self.settings = tokenizer, outputs, settings

    @property
    def tokenizer(self) -> Tokenizer:
        return self._tokenizer

    @property
    def outputs(self) -> int:
        return self._outputs

    def for_inference(self, device: Device) -> Self:
        """The copy that a runtime runs. It stays in float32, unless an override gives it `device.dtype`."""
        return deepcopy(self).to(device.where).eval()


class Predictor(nn.Module):
    """Stages in the order that an example meets them. The method's exit rule says where it stops."""

    def __init__(self, stages: Iterable[Stage | CustomStage], blend: Blend | None = None) -> None:
        super().__init__()
        self.blend = blend
        self.stages: list[Any] = list(stages)
        self.parts = nn.ModuleList(self.stages)
        if not self.stages:
            raise ValueError("A predictor needs at least one stage.")
        before = None
        for number, stage in enumerate(self.stages, 1):
            if isinstance(stage, Stage):
                _check_layers(number, stage, before)
            before = stage
        outputs = [stage.outputs for stage in self.stages]
        if self.custom_stages and len(set(outputs)) > 1:
            raise ValueError(f"The stages give different numbers of logits: {outputs}.")
        if blend:
            blend.check(len(self.stages), self.outputs)

    @classmethod
    def with_exits(cls, encoder: Encoder, heads: Iterable[Head | CustomHead]) -> "Predictor":
        """One stage per layer, each with its head."""
        return cls(Stage(encoder, head, layer, layer + 1) for layer, head in enumerate(heads))

    @property
    def outputs(self) -> int:
        """The number of logits."""
        return self.stages[0].outputs

    @property
    def signals(self) -> int:
        """The most that any stage gives, and one more for a blend's prices."""
        return max(stage.signals for stage in self.stages) + (1 if self.blend else 0)

    @property
    def tokenizer(self) -> Tokenizer:
        """The last stage's, which as a rule is the backbone's."""
        return self.stages[-1].tokenizer

    @property
    def continued(self) -> list[bool]:
        """For each stage, whether the next one goes on from its hidden states."""
        return [stage.continues for stage in self.stages[1:]] + [False]

    @property
    def encoder_stages(self) -> list[Stage]:
        return [stage for stage in self.stages if isinstance(stage, Stage)]

    @property
    def custom_stages(self) -> list[CustomStage]:
        return [stage for stage in self.stages if isinstance(stage, CustomStage)]

    @property
    def encoders(self) -> list[Encoder]:
        return list(dict.fromkeys(stage.encoder for stage in self.encoder_stages))

    @property
    def widths(self) -> list[int]:
        """Each encoder's and each custom stage's."""
        return [encoder.shape.width for encoder in self.encoders] + [stage.width for stage in self.custom_stages]

    @property
    def narrowed(self) -> bool:
        """Whether any layer has lost heads, feed-forward units or rank."""
        return any(encoder.narrowed for encoder in self.encoders)

    @property
    def int8(self) -> bool:
        return any(map(is_int8, self.modules()))

    @property
    def custom(self) -> bool:
        """Whether any head is not the standard one."""
        return any(isinstance(stage.head, CustomHead) for stage in self.encoder_stages)

    @property
    def only_head(self) -> Head | None:
        """The standard head that gives all of its answers, if one does."""
        [stage, *later] = self.stages
        if not later and not self.blend and isinstance(stage, Stage) and isinstance(stage.head, Head):
            return stage.head
        return None

    def copy_heads(self, where: torch.device) -> list[Head | CustomHead]:
        """The head of each of `encoder_stages`, for inference on a device. What they share stays shared."""
        return [head.to(where).eval() for head in deepcopy([stage.head for stage in self.encoder_stages])]


def _check_layers(number: int, stage: Stage, before: BaseStage | None) -> None:
    if not 0 <= stage.start < stage.stop <= len(stage.encoder.layers):
        raise ValueError(f"Stage {number} runs layers {stage.start + 1} to {stage.stop}, which don't exist.")
    joins = isinstance(before, Stage) and before.encoder is stage.encoder and before.stop == stage.start
    if stage.continues and not joins:
        raise ValueError(f"Stage {number} continues from layer {stage.start}, where no stage before it ends.")
