"""An exit rule in an export. The folder holds no code: it names the method, which makes the rule again."""

import numpy as np

from harness.models.predictor import Predictor
from harness.runtime.exits import Evidence, Policy
from harness.sweep.setups import UnknownMethod, rebuilt_setup
from harness.tasks.task import Task
from harness.training.registry import Plugins, registered_methods
from reports.errors import InputError
from reports.exported import Manifest, Rule
from reports.setups import SetupRecord

PROBES = 12
"""Stored exports are checked through `_probe`, so it must never change."""
OF_THE_RULE = {"options", "composed", "train_rows", "given_outputs", "shapes"}
OF_THE_MANIFEST = {"plugin", "text_columns", "label_column", "backbone", "baseline"}
"""Where an export keeps the fields of its `SetupRecord`."""


def rule_record(setup: SetupRecord, policy: Policy, outputs: int, signals: int) -> Rule:
    return Rule(
        knob_name=policy.rule.knob.name,
        knob=policy.knob,
        leaving=policy.leaving,
        signals=signals,
        probe=_probe(policy, outputs, signals),
        **setup.model_dump(include=OF_THE_RULE),
    )


def policy_of(manifest: Manifest, predictor: Predictor, plugins: Plugins) -> Policy | None:
    """The export's rule at its knob, if it has one."""
    record = manifest.rule
    if record is None:
        return None
    task = Task(
        name=manifest.task,
        title=manifest.task,
        metric=manifest.metric,
        labels=manifest.labels,
        several_labels=manifest.several_labels,
    )
    stored = SetupRecord(**record.model_dump(include=OF_THE_RULE), **manifest.model_dump(include=OF_THE_MANIFEST))
    setup = rebuilt_setup(stored, task, predictor.tokenizer, registered_methods(plugins))
    try:
        rule = setup.method(manifest.method).exit_rule(setup)
    except UnknownMethod as error:
        way_out = "Give that file as --plugin" if manifest.plugin.endswith(".py") else "Install it"
        raise InputError(
            f"This model's exit rule needs the method {str(error)!r}, of {manifest.plugin}. {way_out}."
        ) from error
    if rule:
        policy = Policy(rule, record.knob, record.leaving, task.several_labels)
        if np.allclose(_probe(policy, task.outputs, record.signals), record.probe, rtol=1e-9, atol=1e-12):
            return policy
    raise InputError(
        f"The exit rule of {manifest.method} is not the one that this model was exported with. Use that version "
        f"of {manifest.plugin or 'accelbench'}, or export the model again."
    )


def _probe(policy: Policy, outputs: int, signals: int) -> list[float]:
    """The rule's measures and exits after each stage but the last, on made-up examples from unsure to sure."""
    draw, stages = np.random.RandomState(0), len(policy.leaving)
    steps = draw.standard_normal((stages, PROBES, outputs)) * np.geomspace(0.02, 4, PROBES)[:, None]
    logits = steps.cumsum(0)
    lengths = draw.randint(3, 128, PROBES)
    hashes = draw.random_sample(PROBES)
    stage_signals = draw.random_sample((stages, PROBES, signals))
    said = []
    for count in range(1, stages):
        so_far = stage_signals[:count] if signals else None
        seen = Evidence(logits[:count], lengths, hashes, so_far, policy.several_labels)
        said += [policy.rule.measure(seen), policy.rule.exits(seen, policy.knob)]
    return np.nan_to_num(np.array(said, float)).ravel().tolist()
