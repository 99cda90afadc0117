"""An exit rule in an export. The folder holds no code: it names the method, which makes the rule again."""

from dataclasses import asdict

import numpy as np

from harness.models.checkpoint import Checkpoint
from harness.models.flops import Shape
from harness.models.predictor import Predictor
from harness.runtime.exits import Evidence, Policy
from harness.sweep.config import Config
from harness.sweep.graph import Node
from harness.tasks.task import Task
from harness.training.method import Method, Setup
from harness.training.registry import Plugins, registered_methods
from reports.errors import InputError
from reports.exported import Manifest, Rule

PROBES = 12
"""Stored exports are checked through `_probe`, so it must never change."""


def rule_record(node: Node, policy: Policy, config: Config, signals: int) -> Rule:
    setup, jobs = node.experiment.setup, (earlier.job for earlier in node.lineage())
    needed = (model for earlier in node.lineage() for model in earlier.checkpoints.values())
    return Rule(
        knob_name=policy.rule.knob.name,
        knob=policy.knob,
        leaving=policy.leaving,
        options={job.name: job.stored_options() for job in jobs if isinstance(job, Method)},
        composed={name: entry.method for name, entry in config.compose.items()},
        signals=signals,
        train_rows=setup.train_rows,
        shapes={model.name: asdict(model.shape) for model in (setup.backbone, *needed)},
        probe=_probe(policy, setup.task.outputs, signals),
    )


def policy_of(manifest: Manifest, record: Rule, predictor: Predictor, plugins: Plugins) -> Policy:
    known = registered_methods(plugins)

    def method(name: str) -> Method:
        if (base := record.composed.get(name, name)) not in known:
            way_out = "Give that file as --plugin" if manifest.plugin.endswith(".py") else "Install it"
            raise InputError(f"This model's exit rule needs the method {base!r}, of {manifest.plugin}. {way_out}.")
        kind = known[base]
        return kind.parse(kind.former_values() | record.options.get(name, {}), f"{name} option")

    def checkpoint(name: str) -> Checkpoint:
        """As much of one as a rule can ask about, with nothing fetched."""
        if name not in record.shapes:
            raise InputError(f"The exit rule of {manifest.method} asks about {name!r}, which its `needs` don't name.")
        shape, tokenizer = Shape(**record.shapes[name]), predictor.encoders[-1].tokenizer
        return Checkpoint(name=name, revision="", shape=shape, tokenizer=tokenizer)

    task = Task(name=manifest.task, title=manifest.task, metric=manifest.metric, labels=manifest.labels)
    backbone = checkpoint(manifest.backbone)
    setup = Setup(
        task=task,
        train_rows=record.train_rows,
        backbone=backbone,
        baseline=backbone,
        checkpoint=checkpoint,
        method=method,
    )
    rule = method(manifest.method).exit_rule(setup)
    policy = rule and Policy(rule, record.knob, record.leaving)
    if not policy or not np.allclose(_probe(policy, task.outputs, record.signals), record.probe, rtol=1e-9, atol=1e-12):
        raise InputError(
            f"The exit rule of {manifest.method} is not the one that this model was exported with. Use that version "
            f"of {manifest.plugin or 'accelbench'}, or export the model again."
        )
    return policy


def _probe(policy: Policy, outputs: int, signals: int) -> list[float]:
    draw, stages = np.random.RandomState(0), len(policy.leaving)
    steps = draw.standard_normal((stages, PROBES, outputs)) * np.geomspace(0.02, 4, PROBES)[:, None]
    lengths, hashes = draw.randint(3, 128, PROBES), draw.random_sample(PROBES)
    more = draw.random_sample((stages, PROBES, signals))
    seen = [
        Evidence(steps.cumsum(0)[:count], lengths, hashes, more[:count] if signals else None)
        for count in range(1, stages)
    ]
    said = [[policy.rule.measure(so_far), policy.rule.exits(so_far, policy.knob)] for so_far in seen]
    return np.nan_to_num(np.array(said, float)).ravel().tolist()
