"""The one training loop. A method supplies the loss, and freezes a weight by turning its `requires_grad` off."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from harness.device import Device
from harness.models.heads import CustomHead, Head
from harness.models.opaque import OpaqueClassifier
from harness.models.tokens import TrainingBatch
from harness.options import Recipe
from harness.progress import track
from harness.runtime.batches import passes
from harness.tasks.task import Split
from harness.training.linears import faster_linears
from harness.training.snapshots import Snapshots, State, held_signals
from harness.training.stopping import Stopping
from harness.training.tables import Tables, is_by_rows, sparse_gradients

log = logging.getLogger(__name__)
TRAINING_VERSION = 5
"""Part of every trained model's key. Raise it with any change in `harness` that changes what a job produces."""

BETAS, EPSILON, MAX_GRADIENT_NORM = (0.9, 0.999), 1e-8, 1.0
COURSE = ("best_score", "misses", "stalled_at")
"""What a snapshot keeps of `Stopping`."""
Loss = Callable[[TrainingBatch], Tensor]


class Loop:
    """A training on `rows` of `split`, shuffled by torch's global generator, and its state between updates.

    `lengths` are the tokens of each row of `split`. By them an update of long texts is taken in parts, whose gradients
    add up; with `whole_updates` the loss is handed all the parts at once. The weights in `rates` keep to a rate of
    their own.
    """

    def __init__(
        self,
        model: nn.Module,
        loss: Loss,
        recipe: Recipe,
        *,
        split: Split,
        rows: np.ndarray,
        lengths: np.ndarray,
        whole_updates: bool = False,
        rates: Mapping[nn.Parameter, float] | None = None,
        device: Device,
    ) -> None:
        self.model = model.to(device.where)
        self.loss, self.recipe, self.device = loss, recipe, device
        self.inputs, self.labels = split.inputs, torch.tensor(split.labels)
        self.rows = torch.tensor(rows)
        self.lengths, self.whole_updates = lengths, whole_updates
        self.weights = [weight for weight in model.parameters() if weight.requires_grad]
        steady = {weight: rate for weight, rate in (rates or {}).items() if weight.requires_grad}
        self.steady = list(steady)
        self.clipped = [weight for weight in self.weights if weight not in steady]
        groups = _groups(model, self.clipped, recipe)
        groups += [{"params": [weight], "peak": rate, "decay": 0.0, "steady": True} for weight, rate in steady.items()]
        self.optimizer = torch.optim.AdamW(groups, betas=BETAS, eps=EPSILON, fused=True)
        self.tables = Tables(self.optimizer)
        self.scaler = torch.amp.GradScaler(device.where.type, enabled=device.precision == "fp16")
        self.buffers = {weight: torch.empty_like(weight) for weight in self.weights if weight.is_cpu}
        self.per_epoch = math.ceil(len(rows) / recipe.batch_size)
        self.stopping = Stopping(recipe, self.per_epoch)
        self.done = 0
        self.order = self.rows
        self.best: list[Tensor] = []

    @property
    def steps(self) -> int:
        return self.stopping.steps

    def fit(self, judge: Callable[[], float], title: str, snapshots: Snapshots) -> None:
        """Train to the end, and leave the model with dropout off.

        `judge` scores the model as it stands, for a recipe that has a patience or keeps the best.
        """

        def check() -> float:
            score = judge()
            log.debug("  %s: the holdout scores %.1f after %.1f epochs.", title, score, self.done / self.per_epoch)
            return score

        snapshots.begin_fit(self.restore)
        steps = track(range(self.done, self.steps), title)
        while self.done < self.steps:
            with held_signals() as stopping:
                for step in steps:
                    self.update(step)
                    self.review(check)
                    if stopping or snapshots.due or self.done == self.steps:
                        break
                snapshots.save(self.done, self.state())
        if self.steps < self.stopping.limit:
            log.info("  %s: the holdout stopped improving. It took %.1f epochs.", title, self.steps / self.per_epoch)

    def update(self, step: int) -> None:
        """Steps are taken in order, from 0."""
        if step % self.per_epoch == 0:
            self.model.train()
            self.order = self.rows[torch.randperm(len(self.rows))]
        start = step % self.per_epoch * self.recipe.batch_size
        chosen = self.order[start : start + self.recipe.batch_size].numpy()
        batches = self._batches(chosen, step)
        with faster_linears(self.model, self.device):
            reached = [self._add_gradients(batch, len(batch.rows) / len(chosen)) for batch in batches]
        # A batch may reach no trained weight, as when Theseus draws no successor. The schedule still moves on.
        if any(reached):
            factor = self.recipe.rate_share(self.stopping.limit) * self.stopping.rate_factor(step)
            _schedule(self.optimizer, self.recipe, step, factor)
            self.scaler.unscale_(self.optimizer)
            _clip(self.clipped, self.steady, self.optimizer)
            self.tables.step()
            self.scaler.step(self.optimizer)
            self.scaler.update()
            self.optimizer.zero_grad()
        self.done = step + 1

    def _batches(self, chosen: np.ndarray, step: int) -> Iterator[TrainingBatch]:
        """What the loss is handed for one update."""
        parts = passes(self.lengths, chosen, self.recipe.batch_size, self.device)
        several = tuple(parts) if len(parts) > 1 else ()
        for part, rows in enumerate([np.concatenate(parts)] if self.whole_updates else parts):
            labels = self.labels[rows].to(self.device.where, non_blocking=True)
            yield TrainingBatch(self.inputs, rows, labels, step, self.steps, several, part)

    def _add_gradients(self, batch: TrainingBatch, share: float) -> bool:
        """Whether the loss reached any trained weight."""
        with self.device.autocast(), sparse_gradients(self.model):
            value = self.loss(batch)
        if value.requires_grad:
            with _gradients_in(self.buffers):
                self.scaler.scale(value * share).backward()
        return value.requires_grad

    def review(self, judge: Callable[[], float]) -> None:
        """After each update. It acts at the end of an epoch, and where the holdout is to be scored."""
        check, within_epoch = self.stopping.check_is_due(self.done), self.done % self.per_epoch > 0
        if within_epoch and not check:
            return
        self.model.eval()
        # In fp16 the scaler skips an update that is not finite, and halves its scale.
        if self.scaler.get_scale() < 1 or not all(weight.isfinite().all() for weight in self.weights):
            raise FloatingPointError("Training diverged: its numbers are not finite. Lower learning_rate.")
        if check and self.stopping.note(judge(), self.done):
            self.best = [weight.detach().to("cpu", copy=True) for weight in self.weights]
        if self.done == self.steps and self.best:
            for weight, best in zip(self.weights, self.best, strict=True):
                weight.data.copy_(best)
        if within_epoch and self.done < self.steps:
            self.model.train()

    def state(self) -> State:
        """All that the rest of the job depends on."""
        tensors = {f"weight:{name}": weight.data for name, weight in self.model.named_parameters()}
        tensors |= {f"buffer:{name}": one.clone() for name, one in self.model.named_buffers(remove_duplicate=False)}
        tensors |= {f"random:{name}": generator.get_state() for name, generator in self.device.generators.items()}
        if self.done < self.steps:
            tensors |= {f"best:{index}": weight for index, weight in enumerate(self.best)} | {"order:": self.order}
            for index, moments in self.optimizer.state_dict()["state"].items():
                tensors |= {f"adam {index}:{name}": moment for name, moment in moments.items()}
        course = {name: getattr(self.stopping, name) for name in COURSE}
        return tensors, {"done": self.done, "scaler": self.scaler.state_dict(), **course}

    def restore(self, state: State) -> bool:
        """Go on from a state, unless its weights are not of this model's shapes."""
        tensors, values = state
        weights = dict(self.model.named_parameters())
        parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in tensors.items():
            kind, _, name = key.partition(":")
            parts[kind][name] = tensor.clone()  # off the file, which is removed at the next snapshot
        if {name: one.shape for name, one in parts["weight"].items()} != {n: w.shape for n, w in weights.items()}:
            return False
        for name, weight in weights.items():
            weight.data.copy_(parts["weight"][name])
        for name, buffer in parts["buffer"].items():
            owner, _, attribute = name.rpartition(".")
            setattr(self.model.get_submodule(owner), attribute, buffer.to(self.device.where))
        for name, generator in self.device.generators.items():
            generator.set_state(parts["random"][name])
        moments = {int(kind.split()[1]): part for kind, part in parts.items() if kind.startswith("adam")}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
        self.tables = Tables(self.optimizer)
        self.scaler.load_state_dict(values["scaler"])
        self.done = values["done"]
        self.stopping = replace(self.stopping, **{name: values[name] for name in COURSE if name in values})
        self.order = parts["order"].get("", self.rows)
        self.best = [parts["best"][str(index)] for index in range(len(parts["best"]))]
        self.model.train(self.done < self.steps)
        return True


def _clip(weights: list[nn.Parameter], exempt: list[nn.Parameter], optimizer: Any) -> None:
    if not weights[0].is_cpu:
        nn.utils.clip_grad_norm_(weights, MAX_GRADIENT_NORM)
        return
    # A CPU's dot product is threaded and its norm is not, and the fused step divides by `grad_scale` in passing.
    gradients = (weight.grad for weight in weights if weight.grad is not None)
    vectors = ((gradient.values() if gradient.is_sparse else gradient).flatten() for gradient in gradients)
    norm = torch.stack([vector.dot(vector) for vector in vectors]).sum().sqrt()
    optimizer.grad_scale = (norm / MAX_GRADIENT_NORM).clamp(min=1).float()
    for weight in exempt:
        if weight.grad is not None:
            weight.grad *= optimizer.grad_scale


@contextmanager
def _gradients_in(buffers: dict[nn.Parameter, Tensor]) -> Iterator[None]:
    """Moves each gradient into its buffer as soon as it is complete, so that the next can reuse its memory.

    Left where they are made, a CPU's gradients go back to the system after each update and are paged in again. An
    update's later parts add to the buffer in place. An embedding's few rows stay where they are, each summed into one.
    """

    def move(weight: Any) -> None:
        gradient = weight.grad
        weight.grad = gradient.coalesce() if is_by_rows(gradient) else buffers[weight].copy_(gradient.to_dense())

    with ExitStack() as hooks:
        for weight in buffers:
            hooks.enter_context(weight.register_post_accumulate_grad_hook(move))
        yield


def _groups(model: nn.Module, weights: list[nn.Parameter], recipe: Recipe) -> list[dict[str, Any]]:
    heads = (module for module in model.modules() if isinstance(module, Head | CustomHead))
    new = {weight for head in heads for name, weight in head.named_parameters() if name.split(".")[0] in head.new_parts}
    new = new.union(*(module.new_weights for module in model.modules() if isinstance(module, OpaqueClassifier)))
    head_rate = recipe.head_learning_rate or recipe.learning_rate
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for weight in weights:
        rate = head_rate if weight in new else recipe.learning_rate
        decay = recipe.weight_decay if weight.ndim > 1 else 0.0
        groups.setdefault((rate, decay), []).append(weight)
    return [{"params": members, "peak": rate, "decay": decay} for (rate, decay), members in groups.items()]


def _schedule(optimizer: torch.optim.Optimizer, recipe: Recipe, step: int, factor: float) -> None:
    # The fused kernel always corrects the bias. Scaling its rate, epsilon and decay undoes that exactly.
    first, second = (1.0 if recipe.bias_correction else 1 - beta ** (step + 1) for beta in BETAS)
    undo = first / math.sqrt(second)
    for group in optimizer.param_groups:
        group["lr"] = group["peak"] * (1 if group.get("steady") else factor) * undo
        group["eps"] = EPSILON / math.sqrt(second)
        group["weight_decay"] = group["decay"] / undo
