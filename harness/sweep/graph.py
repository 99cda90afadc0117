"""The graph of jobs: each job bound to its data and seed, its key, and how it is run."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.torch import save_file

from harness.device import Device
from harness.digest import digest
from harness.models.checkpoint import Checkpoint
from harness.models.predictor import Predictor
from harness.models.sieved import SievedClassifier
from harness.models.storage import save_predictor, stored_bytes
from harness.store import Store
from harness.tasks.catalog import TaskData
from harness.tasks.task import Inputs, Split
from harness.training.attempts import run_job
from harness.training.loop import TRAINING_VERSION
from harness.training.method import Context, Job, Method, Setup
from harness.training.snapshots import Snapshots
from harness.training.tensors import TENSORS_FILE
from harness.training.versions import code_digest
from reports.records import Scale


@dataclass(frozen=True, kw_only=True, eq=False)
class Experiment:
    """What all jobs of one task and seed share."""

    setup: Setup
    data: TaskData
    seed: int
    device: Device
    checkpoint_seconds: float
    scale: Scale | None
    """For scores of the user's own, which may be in any units."""
    nodes: dict[int, "Node"] = field(default_factory=dict, init=False, repr=False)
    """By the `id` of their job, so that one which many need, as the baseline, is laid out and hashed once."""

    @property
    def title(self) -> str:
        return f"{self.data.task.name}, seed {self.seed}"

    def as_learnt(self, split: Split) -> Split:
        """With any scores in standard units."""
        return replace(split, labels=self.scale.standard(split.labels).astype(np.float32)) if self.scale else split

    @cached_property
    def blind(self) -> "Experiment":
        """Without the scored rows, and so without their labels."""
        return replace(self, data=replace(self.data, scored={}))


@dataclass(frozen=True, kw_only=True, eq=False)
class Node:
    """A job in an experiment, with all that it needs."""

    job: Job
    experiment: Experiment
    inputs: dict[str, "Node"]
    checkpoints: dict[str, Checkpoint]
    stored_as: str = ""
    """Its key, where that is known already."""

    @classmethod
    def of(cls, job: Job, experiment: Experiment) -> "Node":
        if id(job) not in experiment.nodes:
            needs = job.needs(experiment.setup)
            experiment.nodes[id(job)] = cls(
                job=job,
                experiment=experiment,
                inputs={name: cls.of(need, experiment) for name, need in needs.items() if isinstance(need, Job)},
                checkpoints={name: need for name, need in needs.items() if isinstance(need, Checkpoint)},
            )
        return experiment.nodes[id(job)]

    def on(self, experiment: Experiment) -> "Node":
        """The same job and needs at another seed."""
        if id(self.job) not in experiment.nodes:
            inputs = {name: node.on(experiment) for name, node in self.inputs.items()}
            experiment.nodes[id(self.job)] = Node(
                job=self.job, experiment=experiment, inputs=inputs, checkpoints=self.checkpoints
            )
        return experiment.nodes[id(self.job)]

    @cached_property
    def blind(self) -> "Node":
        """The same job, as a method may be handed it: nothing in it leads to a scored label."""
        inputs = {name: node.blind for name, node in self.inputs.items()}
        return replace(self, experiment=self.experiment.blind, inputs=inputs, stored_as=self.key)

    @property
    def unlabelled(self) -> Inputs | None:
        """Where the task has such rows and the job asks for them."""
        rows = self.experiment.data.unlabelled
        return rows if rows and self.job.uses_unlabelled(self.experiment.setup) else None

    @cached_property
    def identity(self) -> dict[str, Any]:
        """All that can change the job's result."""
        experiment, data, options = self.experiment, self.experiment.data, self.job.stored_options()
        identity = {
            "job": type(self.job).__name__,
            "source": code_digest(type(self.job)),
            "options": {name: value for name, value in options.items() if name not in self.job.rule_options},
            "training_version": TRAINING_VERSION,
            "task": [data.task.name, data.task.metric, data.task.labels],
            "rows": [data.train.fingerprint, data.holdout.fingerprint],
            "backbone": _pinned(experiment.setup.backbone),
            "given": experiment.setup.given_outputs,
            "checkpoints": {name: _pinned(checkpoint) for name, checkpoint in self.checkpoints.items()},
            "inputs": {name: node.key for name, node in self.inputs.items()},
            "seed": experiment.seed,
            "precision": experiment.device.precision,
            "device": experiment.device.where.type,
        }
        # What is stated only where it applies leaves the keys of all other jobs as they were.
        if experiment.scale:
            identity["scores"] = "in standard units"
        if data.task.several_labels:
            identity["labels"] = "several"
        if not experiment.setup.baseline_is_backbone:
            identity["baseline"] = _pinned(experiment.setup.baseline)
        if self.unlabelled:
            # Copies of scored texts are dropped from them, so this key depends on the scored inputs, but on no label.
            identity["unlabelled"] = self.unlabelled.fingerprint
        return identity

    @cached_property
    def key(self) -> str:
        return self.stored_as or digest(self.identity)

    @property
    def title(self) -> str:
        return f"{self.experiment.title}: {self.job.label}"

    @property
    def pretrained(self) -> list[Checkpoint]:
        """All that its training may load."""
        return [self.experiment.setup.backbone, self.experiment.setup.baseline, *self.checkpoints.values()]

    def _walk(self) -> Iterator["Node"]:
        for node in self.inputs.values():
            yield from node._walk()
        yield self

    def lineage(self) -> list["Node"]:
        """All that the job needs, directly or not, each once and after its own needs; then the job."""
        return list({node.key: node for node in self._walk()}.values())

    @property
    def uses_baseline(self) -> bool:
        """Whether the baseline's weights are in its model, or teach it."""
        setup, jobs = self.experiment.setup, [node.job for node in self.lineage()]
        return any(isinstance(job, Method) and job.start_model(setup) == setup.baseline for job in jobs)

    def train(self, store: Store) -> None:
        """Put the job's result in the store, which holds its inputs, unless it is there."""
        experiment = self.experiment

        def make(folder: Path) -> dict[str, Any]:
            folders = {name: store.sound_folder(node.key) for name, node in self.inputs.items()}
            import_module("transformers.modeling_utils")  # takes seconds, which are no part of a training's
            snapshots = Snapshots(store.unfinished(self.key), experiment.checkpoint_seconds, experiment.device)
            context = Context(
                setup=experiment.setup,
                train=experiment.as_learnt(experiment.data.train),
                holdout=experiment.as_learnt(experiment.data.holdout),
                unlabelled=self.unlabelled,
                scale=experiment.scale,
                device=experiment.device,
                seed=experiment.seed,
                title=self.title,
                checkpoints=self.checkpoints,
                folders=folders,
                draft=folder,
                snapshots=snapshots,
            )
            result, retried = run_job(self.job, context)
            record = {"title": self.title, "seconds": snapshots.seconds, "identity": self.identity, "retried": retried}
            record["hardware"] = " and ".join(snapshots.hardware)
            if isinstance(result, Predictor):
                save_predictor(result, folder)
                record["parameters"] = sum(weight.numel() for weight in result.parameters())
                record["widths"] = result.widths
                record["narrowed"] = result.narrowed
                record["drops_tokens"] = any(isinstance(stage, SievedClassifier) for stage in result.stages)
                record["bytes"] = stored_bytes(folder)
            else:
                save_file({name: one.contiguous() for name, one in result.items()}, folder / TENSORS_FILE)
            return record

        store.ensure(self.key, make)


def _pinned(checkpoint: Checkpoint) -> list[str]:
    pinned = [checkpoint.revision, checkpoint.tokenizer.fingerprint]
    return pinned if checkpoint.pooling == "first" else [*pinned, checkpoint.pooling]
