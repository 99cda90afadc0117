"""Every built-in job's key and seeded result on tiny models. `make pins` records those whose key is new."""

import json
import tempfile
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

import harness
from harness.commands.verify.stand_ins import StandIns

FILE = Path(__file__).parents[1] / "methods/pins.json"
EXAMPLES = 4


def measure(scratch):
    """By method: its key, and what each of its stages says of the first examples."""
    with chdir(scratch):  # as a model's path is in the key of a method that names it
        return _measure(StandIns.save(Path("models")))


def _measure(models):
    settings = models.settings() | {"backbone": models.four, "max_train": 48, "max_eval": EXAMPLES, "speedups": [2]}
    settings["options"] |= {"bert-small": {"checkpoints": {"2": models.small}}}
    settings["options"] |= {name: {"importance_rows": 16} for name in ("head-pruning", "width-pruning")}
    config = harness.load_config(methods=["all"], tasks=["demo"], cache_dir="store", **settings)
    # A folder's files, and so its revision, change with the version of transformers that wrote them.
    with patch("harness.models.checkpoint.folder_revision", lambda folder: folder.name):
        work = harness.plan(config)
    [entries] = work.entries.values()
    for node in work.nodes():
        node.train(work.store)
    return {entry.method.name: _pin(work.evaluation(entry, "dev")) for entry in entries}


def _pin(evaluation):
    trace = evaluation.trace()
    said = trace.logits if trace.signals is None else np.concatenate([trace.logits, trace.signals], axis=2)
    return {"key": evaluation.node.key, "logits": said.astype(float).round(6).ravel().tolist()}


def record():
    pinned = json.loads(FILE.read_text()) if FILE.exists() else {}
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        found = measure(scratch)
    # A pin whose key stands is never rewritten, so other numbers can only come with another key.
    kept = {name: pin for name, pin in pinned.items() if name in found and pin["key"] == found[name]["key"]}
    lines = (f" {json.dumps(name)}: {json.dumps(pin)}" for name, pin in sorted((found | kept).items()))
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record()
