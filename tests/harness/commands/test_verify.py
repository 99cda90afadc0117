"""A failed check names its cause. The other faults that it finds are in tests/harness/training/test_plugins.py."""

import re
from dataclasses import replace

import pytest

from harness.commands.verify import checks
from harness.commands.verify.trial import Breach, Trial
from harness.training.registry import Registry

PLUGIN = """\
import random

import numpy as np

import harness


class Mine(harness.StaticMethod):
    name, title = "mine", "Mine"

    def train(self, context):
        model, updates = context.pretrained(depth=1), []

        def loss(batch):
            updates.append(batch)
            return {loss}

        context.fit(model, self, loss)
        return harness.Predictor([model])
"""
PLAIN = "harness.task_loss(model(batch), batch.labels)"
DECLINES = """
    def for_target(self, setup, target):
        raise harness.Declined("it wants 24 layers")
"""
PEEKS = """
    def evaluate(self, evaluation):
        labels = np.loadtxt(evaluation.config.data["train"].eval, int, delimiter=",", skiprows=1, usecols=-1)
        outcome = evaluation.at_target()
        outcome.logits[:] = np.eye(2)[labels]
        return outcome
"""


@pytest.fixture
def trial(models, tmp_path):
    def make(loss=PLAIN, more=""):
        file = tmp_path / "mine.py"
        file.write_text(PLUGIN.format(loss=loss) + more)
        settings = replace(models, base=models.four).settings()
        settings |= {"plugins": [file], "cache_dir": tmp_path / "store", "timed_rows": 4, "speedups": [2]}
        settings["training"] |= {"batch_size": 16}
        return Trial(Registry([file]).named("mine"), settings, tmp_path)

    return make


@pytest.mark.parametrize(
    ("check", "plugin", "cause"),
    [
        (checks.trains, {"loss": "model(batch) @ batch.labels[:3].float()"}, "(mine.py, line 16, in loss)"),
        (checks.trains, {"more": DECLINES}, "it wants 24 layers"),
        (checks.blind_to_scored_labels, {"more": PEEKS}, "change with the scored labels"),
        (checks.resumes, {"loss": f"{PLAIN} * len(updates)"}, "in a buffer of the model"),
        (checks.resumes, {"loss": f"{PLAIN} * random.SystemRandom().random() / 100"}, "without a stop. Draw random"),
        (checks.serves_regression, {"loss": "model(batch)[:, 1].mean()"}, "`regression = False`"),
    ],
    ids=["raises", "declines", "peeks", "keeps state", "unseeded", "needs classes"],
)
def test_a_failed_check_names_the_cause(trial, check, plugin, cause):
    with pytest.raises(Breach, match=re.escape(cause)):
        check(trial(**plugin))
