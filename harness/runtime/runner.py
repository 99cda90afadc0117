"""The exit loop: run a batch through the stages, and let each example leave where the rule says."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol, cast

import numpy as np
import torch
from torch import Tensor

from harness.device import Device
from harness.errors import NotCapturable, describe
from harness.models.attention import fused_attention
from harness.models.opaque import OpaqueClassifier
from harness.models.predictor import CustomStage, Predictor
from harness.models.sieved import SievedClassifier
from harness.models.tokens import Batch, Tokens
from harness.progress import track
from harness.runtime.batches import token_batches
from harness.runtime.capture import REPLAYING
from harness.runtime.choice import Peer, Runtime
from harness.runtime.exits import Evidence, Policy
from harness.runtime.native_whole import Whole, can_run_whole
from harness.runtime.sieved import NativeSieved, PackedSieved
from harness.tasks.task import Inputs
from reports.records import GpuPath

if TYPE_CHECKING:
    from harness.runtime.native import NativeStage
    from harness.runtime.packed import PackedStage

log = logging.getLogger(__name__)
RUNTIME_VERSION = 3
"""Part of every trace's key. Raise it with any change that changes a runtime's logits or the counting of costs.

Teachers' outputs come from the packed runtime, so a change in its numbers beyond rounding raises TRAINING_VERSION too.
"""


class LoadedStage(Protocol):
    """An encoder's stage on a runtime. The runtime's module gives a predictor's from `load(predictor, device)`."""

    def begin(self, tokens: Tokens) -> Any:
        """The state of a batch before the first layer. A state's `keep(examples)` is that of those examples alone."""

    def run(self, state: Any, leaving: float) -> tuple[Tensor, Any]:
        """[examples, outputs + signals] and the new state, of which a share of about `leaving` will not be used."""


class LoadedCustomStage:
    """A custom stage, which runs its own `forward`."""

    def __init__(self, stage: CustomStage, device: Device) -> None:
        self.module, self.where = stage.for_inference(device), device.where
        self.columns = stage.outputs + stage.signals

    def answer(self, batch: Batch, earlier_logits: np.ndarray) -> Tensor:
        """[examples, outputs + signals], given [stages so far, examples, outputs]."""
        if self.module.reads_logits:
            output = self.module(batch, torch.from_numpy(earlier_logits).to(self.where, torch.float32))
        else:
            output = self.module(batch)
        expected = [len(batch.rows), self.columns]
        if list(output.shape) != expected:
            raise ValueError(f"The stage {self.module.kind!r} gave the shape {list(output.shape)}, not {expected}.")
        return output.float()


WholeStage = LoadedCustomStage | NativeSieved | PackedSieved
"""One that goes from the texts to its answers in one call."""


def load_stages(predictor: Predictor, device: Device, runtime: Runtime | Peer) -> list[LoadedStage | WholeStage]:
    """The runtime is handed a predictor of the encoders' stages alone."""
    loaded: list[LoadedStage | WholeStage] = []
    if predictor.encoder_stages:
        loaded += import_module(f"harness.runtime.{runtime}").load(Predictor(predictor.encoder_stages), device)
    for index, stage in enumerate(predictor.stages):
        if isinstance(stage, SievedClassifier) and runtime != "reference":
            loaded.insert(index, (NativeSieved if runtime == "native" else PackedSieved)(stage, device))
        elif isinstance(stage, CustomStage):
            loaded.insert(index, LoadedCustomStage(stage, device))
    return loaded


@dataclass(frozen=True)
class Answers:
    """What a real run said about some examples."""

    rows: np.ndarray
    """[examples]"""
    stage_logits: np.ndarray
    """[stages, examples, outputs]; NaN at the stages that an example never reached."""
    exits: np.ndarray
    """[examples] the stage that answered, from 0."""
    stage_signals: np.ndarray | None = None
    """[stages, examples, signals], where any head gives some."""

    @property
    def logits(self) -> np.ndarray:
        """[examples, outputs] the answers."""
        return self.stage_logits[self.exits, np.arange(len(self.exits))]

    @classmethod
    def join(cls, parts: Sequence["Answers"]) -> "Answers":
        """The answers of several batches, in the order of their rows."""
        rows = np.concatenate([part.rows for part in parts])
        order = rows.argsort(kind="stable")
        logits = np.concatenate([part.stage_logits for part in parts], axis=1)
        given = [part.stage_signals for part in parts if part.stage_signals is not None]
        signals = np.concatenate(given, axis=1)[:, order] if given else None
        return cls(rows[order], logits[:, order], np.concatenate([part.exits for part in parts])[order], signals)


class BatchRunner(ABC):
    """Whatever answers batches in a predictor's name. The clock takes any."""

    def __init__(self, predictor: Predictor) -> None:
        self.tokenizers = [stage.tokenizer for stage in predictor.stages]
        self.outputs = predictor.outputs
        self.opaque = any(isinstance(stage, OpaqueClassifier) for stage in predictor.stages)
        self.graphed: Sequence[LoadedStage] = ()
        self.eager_reason = ""

    @property
    def gpu_path(self) -> GpuPath | None:
        """None on a CPU, and for a runtime that has no graphs."""
        if self.graphed:
            return "graphs"
        return "eager" if self.eager_reason else None

    def go_eager(self, reason: str) -> None:
        """Give up the CUDA graphs for good."""
        log.warning("A model runs on the slower eager path, without CUDA graphs: %s", reason)
        self.graphed, self.eager_reason = (), reason

    def batches(self, inputs: Inputs, rows: np.ndarray, batch_size: int) -> list[np.ndarray]:
        """By the tokens of the stage that reads the most, or of the first of those."""
        tokenizer = max(self.tokenizers, key=lambda tokenizer: tokenizer.max_length)
        return token_batches(tokenizer.encode(inputs).lengths, rows, batch_size)

    def run(
        self,
        inputs: Inputs,
        batch_size: int,
        policy: Policy | None = None,
        *,
        rows: np.ndarray | None = None,
        title: str = "predicting",
    ) -> Answers:
        """Answer `rows` (rising; by default all). With no policy, every example runs every stage."""
        batches = self.batches(inputs, np.arange(len(inputs)) if rows is None else rows, batch_size)
        return Answers.join([self.run_batch(inputs, batch, policy) for batch in track(batches, title)])

    @abstractmethod
    def run_batch(self, inputs: Inputs, rows: np.ndarray, policy: Policy | None) -> Answers:
        """Answer `rows` in one pass."""


class Runner(BatchRunner):
    """A predictor, ready to run on a device. It keeps its own copy of the weights; heads stay in float32."""

    def __init__(self, predictor: Predictor, device: Device, runtime: Runtime | Peer = "packed") -> None:
        super().__init__(predictor)
        self.stages = load_stages(predictor, device, runtime)
        self.continued, self.signals, self.blend = predictor.continued, predictor.signals, predictor.blend
        self.precision = device.precision
        if runtime == "packed" and device.where.type == "cuda":
            self._try_graphs(predictor)
        self.whole = None
        if runtime == "native" and can_run_whole(predictor):
            self.whole = Whole(cast("list[NativeStage]", self.stages), self.outputs)

    def _try_graphs(self, predictor: Predictor) -> None:
        from harness.runtime.probes import proven_graphs

        if predictor.custom_stages:
            kind = predictor.custom_stages[0].kind
            self.go_eager(f"Its stage {kind!r} is not an encoder's, and only those are captured.")
            return
        try:
            with REPLAYING:
                self.graphed = proven_graphs(predictor, cast("list[PackedStage]", self.stages))
        except Exception as error:  # whatever the driver, torch or a plugin's head raises, the eager path may work
            log.debug("", exc_info=True)
            self.go_eager(describe(error))

    def run_batch(self, inputs: Inputs, rows: np.ndarray, policy: Policy | None) -> Answers:
        if self.whole and len(rows) == 1 and (rule := self.whole.rule(policy, inputs.hashes[rows[0]])):
            logits, stage = self.whole.answer(self.tokenizers[0].encode(inputs).take(rows), rule)
            return Answers(rows, logits, np.array([stage]))
        return self._stage_by_stage(inputs, rows, policy)

    @torch.inference_mode()
    @fused_attention()
    def _stage_by_stage(self, inputs: Inputs, rows: np.ndarray, policy: Policy | None) -> Answers:
        if graphed := self.graphed:
            try:
                with REPLAYING:
                    return self._exit_loop(graphed, inputs, rows, policy)
            except NotCapturable as error:
                log.debug("", exc_info=True)
                self.go_eager(str(error))
        return self._exit_loop(self.stages, inputs, rows, policy)

    def _exit_loop(
        self, stages: Sequence[LoadedStage | WholeStage], inputs: Inputs, rows: np.ndarray, policy: Policy | None
    ) -> Answers:
        last = len(stages) - 1
        said = np.full((len(stages), len(rows), self.outputs + self.signals), np.nan)
        logits = said[..., : self.outputs]
        signals = said[..., self.outputs :] if self.signals else None
        own = np.empty_like(logits) if self.blend else logits
        exits = np.full(len(rows), last)
        lengths, hashes = self.tokenizers[0].encode(inputs).lengths[rows], inputs.hashes[rows]
        active = np.arange(len(rows))  # the places in the batch of the examples that have not left
        state = None  # their hidden states, where the next stage goes on from them
        for index, stage in enumerate(stages):
            if isinstance(stage, WholeStage):
                output = stage.answer(Batch(inputs, rows[active]), logits[:index, active])
            else:
                if state is None:
                    state = stage.begin(self.tokenizers[index].encode(inputs).take(rows[active]))
                if self.continued[index]:
                    output, state = stage.run(state, policy.leaving[index] if policy else 0)
                else:
                    output = stage.run(state, 1)[0]
                    state = None
            said[index, active, : output.shape[1]] = output.cpu().numpy()  # a GPU is waited for once a stage
            if self.blend:
                own[index, active] = logits[index, active]
                logits[index, active] = self.blend.logits(own[: index + 1, active])
                said[index, active, -1] = self.blend.prices[index]
            if policy is None or index == last:
                continue
            signals_so_far = None if signals is None else signals[: index + 1, active]
            seen = Evidence(
                logits[: index + 1, active], lengths[active], hashes[active], signals_so_far, policy.several_labels
            )
            leaving = policy.rule.exits(seen, policy.knob)
            exits[active[leaving]] = index
            active = active[~leaving]
            if not len(active):
                break
            if state is not None and leaving.any():
                state = state.keep(np.flatnonzero(~leaving))
        return Answers(rows, logits, exits, signals)


def level(baseline: BatchRunner, rivals: Iterable[BatchRunner]) -> None:
    """Whatever the methods get, the baseline gets: over an eager one, their graphs would pass for their own gain."""
    if baseline.gpu_path == "eager":
        for rival in rivals:
            if rival.graphed:
                rival.go_eager("The baseline has no graphs.")
