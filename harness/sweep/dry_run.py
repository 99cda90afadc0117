"""Rough estimates of the time and the disk that a plan will take."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from rich.filesize import decimal

from harness.clock.interleave import MIN_ROUNDS
from harness.device import Device
from harness.errors import verdict
from harness.options import Recipe
from harness.progress import duration
from harness.store import Store
from harness.sweep.config import Config
from harness.sweep.evaluation import StoredEvaluation
from harness.sweep.graph import Experiment, Node
from harness.tasks.task import Inputs
from harness.training.method import Method, Setup

CHECKPOINT_COPIES = 6
"""Of a model's weights: with the optimiser's two moments, and the checkpoint before."""
NOMINAL_GPU_RATE = 1e14
"""FLOPs a second, for the estimate of a sweep on a cluster's GPUs, which can't be measured from here."""
FIXED_SHARE = 0.01
"""Of the baseline's time, for a method of one speed, which has no target to go by."""
MATMUL_SHARE = 0.75
"""Roughly how much of the machine's matrix-product rate a whole job gets."""
Work = tuple[str, str, float]
"""A step's key, title and FLOPs."""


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
        work = {key: (title, flops) for key, title, flops in self._work()}
        steps = []
        for key, (title, flops) in work.items():
            stored = key in self._stored
            steps.append(Step(title=title, stored=stored, seconds=0 if stored else flops / self._rate))
        return steps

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
        return "\n".join([*_table(lines), "", total, disk_warning(needed_bytes, self.store) or disk])

    @cached_property
    def _stored(self) -> set[str]:
        return set(self.store)

    @property
    def _gpus_elsewhere(self) -> bool:
        return self.config.executor == "slurm" and self.device.where.type == "cuda"

    @cached_property
    def _rate(self) -> float:
        """FLOPs a second."""
        return MATMUL_SHARE * (NOMINAL_GPU_RATE if self._gpus_elsewhere else self.device.matmul_rate())

    def _work(self) -> Iterator[Work]:
        for node in self.nodes:
            setup, train = node.experiment.setup, node.experiment.data.train
            job = node.job
            if isinstance(job, Recipe):
                job = job.model_copy(update={"epochs": job.epochs_on(len(train))})
            yield node.key, node.title, job.work(setup) * self._tokens(setup, train.inputs)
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
        for inputs, name in traced.items():
            key = evaluation.trace_key(inputs) if node.key in self._stored else node.key + inputs.fingerprint
            yield key, f"{node.title}, trace of {name}", token_flops * self._tokens(setup, inputs)

    def _timing(self, experiment: Experiment) -> Work:
        setup, passes = experiment.setup, 2 * (1 + MIN_ROUNDS)
        flops = 0.0
        for _, evaluation in self.evaluations[experiment]:
            token_flops = setup.baseline.shape.token_flops() * _share(evaluation)
            timed_share = min(1, self.config.timed_rows / len(evaluation.inputs))
            flops += passes * token_flops * timed_share * self._tokens(setup, evaluation.inputs)
        budget = self._rate * self.config.timing_seconds * len(experiment.data.scored)
        title = f"{experiment.title}: timing"
        return title, title, max(flops, budget)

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
