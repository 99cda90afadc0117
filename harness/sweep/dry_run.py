"""Rough estimates of the time and the disk that a plan will take."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import torch
from rich.filesize import decimal

from harness.clock.interleave import MIN_ROUNDS
from harness.device import Device
from harness.digest import digest
from harness.errors import verdict
from harness.options import Recipe
from harness.progress import duration
from harness.store import Store
from harness.sweep.config import Config
from harness.sweep.evaluation import StoredEvaluation
from harness.sweep.graph import Experiment, Node
from harness.tasks.task import Inputs
from harness.training.method import PREDICT_BATCH_SIZE, Method, Setup
from reports.files import write_file

CHECKPOINT_COPIES = 6
"""Of a model's weights: with the optimiser's two moments, and the checkpoint before."""
NOMINAL_GPU_RATE = 1e14
"""FLOPs a second, for the estimate of a sweep on a cluster's GPUs, which can't be measured from here."""
FIXED_SHARE = 0.01
"""Of the baseline's time, for a method of one speed, which has no target to go by."""
THREAD_ELEMENTWISE_RATE, GPU_ELEMENTWISE_RATE = 3e8, 4e11
"""Times a model's width: the FLOPs a second that it would reach if its products took no time.

A thread's is fitted to trainings of BERT-base and MiniLM. A GPU's is a guess.
"""
LAYER_SECONDS = 0.0007
"""For a batch's pass through a layer, whatever their sizes. For a small model, or on a GPU, it outweighs the FLOPs."""
JOB_SECONDS = 2
"""To load and store a job's models."""
RATE_SAMPLES = 5
Work = tuple[str, str, float]
"""A step's key, title and seconds."""


@dataclass(frozen=True, kw_only=True)
class Step:
    """A line of the dry run."""

    title: str
    stored: bool
    seconds: float
    """A rough estimate; 0 for what is stored."""


@dataclass(frozen=True, kw_only=True)
class DryRun:
    """A plan's work, against the store as it is now."""

    config: Config
    device: Device
    store: Store
    nodes: list[Node]
    evaluations: dict[Experiment, list[tuple[str, StoredEvaluation]]]
    """Each with the name of its split."""
    _token_counts: dict[object, int] = field(default_factory=dict)

    def steps(self) -> list[Step]:
        work = {key: (title, seconds) for key, title, seconds in self._work()}
        steps = []
        for key, (title, seconds) in work.items():
            stored = key in self._stored
            steps.append(Step(title=title, stored=stored, seconds=0 if stored else seconds))
        return steps

    def seconds_from_scratch(self) -> float:
        """Of all steps, stored or not. The machine's rate is kept in the store, so that the answer never changes."""
        if not self._gpus_elsewhere and not self._rate_file.exists():
            self.store.create()
            self._rate_file.parent.mkdir(exist_ok=True)
            write_file(self._rate_file, str(self._measure_rate()))
        return sum({key: seconds for key, _, seconds in self._work()}.values())

    def describe(self, problems: Iterable[tuple[str, Exception]], needed_bytes: int) -> str:
        """`problems` are the rows that declined or failed to plan, each with its title."""
        steps = self.steps()
        lines = [(step.title, "stored" if step.stored else f"about {duration(step.seconds)}") for step in steps]
        lines += [(title, ": ".join(verdict(problem))) for title, problem in problems]
        stored = sum(step.stored for step in steps)
        seconds = sum(step.seconds for step in steps)
        total = f"{len(steps) - stored} jobs to run, {stored} stored. Estimated time: roughly {duration(seconds)}"
        total += f" on one GPU of {NOMINAL_GPU_RATE / 1e12:.0f} TFLOPs." if self._gpus_elsewhere else " on one device."
        disk = f"It needs roughly {decimal(needed_bytes)} of disk, with its checkpoints."
        cuts = [f"Cut {self.config.budget_cuts}."] if self.config.budget_cuts else []
        return "\n".join([*_table(lines), "", *cuts, total, disk_warning(needed_bytes, self.store) or disk])

    @cached_property
    def _stored(self) -> set[str]:
        return set(self.store)

    @property
    def _gpus_elsewhere(self) -> bool:
        return self.config.executor == "slurm" and self.device.where.type == "cuda"

    @property
    def _rate_file(self) -> Path:
        return self.store.root / "rates" / digest([self.device.hardware, self.device.precision])

    @cached_property
    def _rate(self) -> float:
        """FLOPs a second, in a large product."""
        if self._gpus_elsewhere:
            return NOMINAL_GPU_RATE
        return float(self._rate_file.read_text("utf-8")) if self._rate_file.exists() else self._measure_rate()

    def _measure_rate(self) -> float:
        return max(self.device.matmul_rate() for _ in range(RATE_SAMPLES))

    @property
    def _elementwise_rate(self) -> float:
        on_gpu = self.device.where.type == "cuda"
        return GPU_ELEMENTWISE_RATE if on_gpu else THREAD_ELEMENTWISE_RATE * torch.get_num_threads()

    def _seconds(self, setup: Setup, token_flops: float, inputs: Inputs, batch_size: int) -> float:
        """To spend so many FLOPs on each token. A narrow model has more work besides its products."""
        shape = setup.backbone.shape
        for_each_flop = 1 / self._rate + 1 / (self._elementwise_rate * shape.width)
        layer_passes = math.ceil(len(inputs) / batch_size) * token_flops / shape.token_flops(1)
        return token_flops * self._tokens(setup, inputs) * for_each_flop + LAYER_SECONDS * layer_passes

    def _training_seconds(self, node: Node) -> float:
        """With all its epochs, which a patience may cut short."""
        job, setup, data = node.job, node.experiment.setup, node.experiment.data
        if not isinstance(job, Recipe):
            return self._seconds(setup, job.work(setup), data.train.inputs, PREDICT_BATCH_SIZE)
        job = job.model_copy(update={"epochs": job.epochs_on(len(data.train))})
        seconds = self._seconds(setup, job.work(setup), data.train.inputs, job.batch_size)
        if job.patience:  # an epoch's check is a forward pass, a third of the work for each token
            seconds += self._seconds(setup, job.work(setup) / 3, data.holdout.inputs, PREDICT_BATCH_SIZE)
        return seconds

    def _work(self) -> Iterator[Work]:
        for node in self.nodes:
            yield node.key, node.title, JOB_SECONDS + self._training_seconds(node)
        for experiment, evaluations in self.evaluations.items():
            for split, evaluation in evaluations:
                yield from self._traces(experiment.setup, split, evaluation)
            if self.config.timing:
                yield self._timing(experiment)

    def _traces(self, setup: Setup, split: str, evaluation: StoredEvaluation) -> Iterator[Work]:
        token_flops: float = setup.baseline.shape.token_flops()
        if not evaluation.rule:  # a dynamic model's trace runs every stage
            token_flops *= _share(evaluation)
        node = evaluation.node
        traced = {evaluation.calibration_inputs: "the holdout", evaluation.inputs: split}
        if evaluation.has_temperatures:
            traced.setdefault(node.experiment.data.holdout.inputs, "the holdout")
        for inputs, name in traced.items():
            key = evaluation.trace_key(inputs) if node.key in self._stored else node.key + inputs.fingerprint
            seconds = self._seconds(setup, token_flops, inputs, self.config.eval_batch_size)
            yield key, f"{node.title}, trace of {name}", seconds

    def _timing(self, experiment: Experiment) -> Work:
        setup, seconds = experiment.setup, 0.0
        for _, evaluation in self.evaluations[experiment]:
            token_flops = setup.baseline.shape.token_flops() * _share(evaluation)
            timed_share = min(1, self.config.timed_rows / len(evaluation.inputs))
            for batch_size in (1, self.config.eval_batch_size):
                whole_pass = self._seconds(setup, token_flops, evaluation.inputs, batch_size)
                seconds += (1 + MIN_ROUNDS) * timed_share * whole_pass
        budget = self.config.timing_seconds * len(experiment.data.scored)
        title = f"{experiment.title}: timing"
        return title, title, max(seconds, budget)

    def _tokens(self, setup: Setup, inputs: Inputs) -> int:
        key = setup.backbone, inputs
        if key not in self._token_counts:
            self._token_counts[key] = int(setup.backbone.tokenizer.encode(inputs).lengths.sum())
        return self._token_counts[key]


def _share(evaluation: StoredEvaluation) -> float:
    """About how much of the baseline's work its model does."""
    job = evaluation.node.job
    return FIXED_SHARE if isinstance(job, Method) and job.fixed_speed else 1 / evaluation.target


def disk_bytes(waiting: Iterable[Node], config: Config, experiments: int) -> int:
    sizes = sorted(node.job.disk_bytes(node.experiment.setup) for node in waiting)
    at_once = (config.slurm.concurrency or experiments) if config.executor == "slurm" else len(config.devices)
    return sum(sizes) + CHECKPOINT_COPIES * sum(sizes[-at_once:])


def disk_warning(needed_bytes: int, store: Store) -> str:
    """Empty if there is room."""
    free = store.free_bytes
    if needed_bytes <= free:
        return ""
    return (
        f"This sweep needs roughly {decimal(needed_bytes)}, and the disk of {store.root} has {decimal(free)} free. "
        "Make room with `bench cache --prune`, or give another --cache-dir."
    )


def _table(lines: Sequence[tuple[str, str]]) -> list[str]:
    """Not by tabulate, which takes a third of a second for a large sweep."""
    left = max(len(job) for job, _ in lines)
    right = max(len(state) for _, state in lines)
    header = [("job", "state"), ("-" * left, "-" * right)]
    return [f"{job:{left}}  {state}" for job, state in [*header, *lines]]
