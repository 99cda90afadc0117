"""Wrote `v1-methods`, with the code of commit 9675326: python make_v1_methods.py FOLDER

It runs with that commit alone, and is kept to show what the sample is. The models are random, 8 wide and 5 deep.
"""

import csv
import json
import os
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import transformers
from harness.contract.stand_ins import save_stand_in

import harness
from harness.tasks import demo
from harness.training import Loop

STOPPED_AFTER = 27
SETTINGS = """\
preset = "smoke"
plugins = ["margin.py"]
tasks = ["sst2"]
backbone = "backbone"
data_dir = "glue"
cache_dir = "store"
speedups = [1.45]
max_train = 128
max_length = 24
timed_rows = 4
timing = false
timing_seconds = 0
figures = false
device = "cpu"
precision = "fp32"

[training]
learning_rate = 3e-3
head_learning_rate = 2e-2
epochs = 3
batch_size = 8

[options]
bert-small = { checkpoints = { 2 = "students/two" }, depth = 2 }
cascadebert = { small_model = "students/one", repeats = 1 }
relay = { students = ["students/one", "students/two"] }
albert = { model = "students/albert" }
albert-pabee = { model = "students/albert", mix = true }

[compose.lean-pabee]
method = "int8"
of = "albert-pabee"
"""
PLUGIN = '''\
"""Early exit from DeeBERT's stages, by a lead that has to be wider the more layers are left."""

import numpy as np

from harness import ExitRule, Knob, Method


class WideMargin(ExitRule):
    knob = Knob(name="margin", exit_when=">", low=0, high=1)

    def __init__(self, depth, power):
        self.depth, self.power = depth, power

    def measure(self, seen):
        ranked = np.sort(np.exp(seen.log_probabilities))
        return (ranked[:, -1] - ranked[:, -2]) * (len(seen.logits) / self.depth) ** self.power


class Margin(Method):
    """Early exit when the best class leads the second by enough."""

    name, title, regression = "margin", "Margin", False
    rule_options = frozenset({"power"})

    power: float = 0.5

    def needs(self, setup):
        return {"stages": setup.method("deebert")}

    def train(self, context):
        return context.predictor("stages")

    def exit_rule(self, setup):
        return WideMargin(setup.backbone.shape.depth, self.power)
'''
OWN = {"tasks": ["mine"], "data": {"mine": {"train": "train.csv", "eval": "eval.csv"}}}
COMMANDS = {
    "run": {
        "methods": [name for name in harness.registered_methods() if name != "fastbert"] + ["margin", "lean-pabee"]
    },
    "shallow": {"methods": ["fastbert"], "backbone": "students/two"},  # each of FastBERT's exits takes 270 kB
    "given": OWN | {"baseline": "exports/baseline", "methods": ["deebert"], "timing": True},
    "stopped": {"methods": ["baseline"], "backbone": "students/two", "seeds": [1]},
}
"""By run folder, the flags that go with the settings."""


def write_inputs():
    dev = demo.generate()["dev"]
    rows = [(text, label) for (text,), label in zip(dev.inputs.texts, dev.labels.tolist(), strict=True)]
    Path("glue/SST-2").mkdir(parents=True)
    for name, part in {"train": rows[:150], "dev": rows[150:198], "test": rows[198:230]}.items():
        lines = [f"{index}\t{text}\t{label}\n" for index, (text, label) in enumerate(part)]
        Path(f"glue/SST-2/{name}.tsv").write_text("index\tsentence\tlabel\n" + "".join(lines))
    for name, part in {"train": rows[230:300], "eval": rows[300:340]}.items():
        with Path(f"{name}.csv").open("w") as file:
            lines = [(text, demo.TASK.labels[label]) for text, label in part]
            csv.writer(file, lineterminator="\n").writerows([("Sentence", "label"), *lines])
    words = sorted({word for side in demo.VERDICTS for word in side} | {"not", "but", "was", "the", *demo.THINGS[:6]})
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "max_position_embeddings": 24}
    for folder, depth in {"backbone": 5, "students/one": 1, "students/two": 2}.items():
        save_stand_in(Path(folder), transformers.BertConfig(num_hidden_layers=depth, **sizes), words)
    albert = transformers.AlbertConfig(num_hidden_layers=5, embedding_size=4, **sizes)
    save_stand_in(Path("students/albert"), albert, words)
    Path("bench.toml").write_text(SETTINGS)
    Path("margin.py").write_text(PLUGIN)


def run(name, **more):
    return harness.run(harness.load_config("bench.toml", **{"out": name} | COMMANDS[name] | more))


def stop_a_training():
    """As Ctrl-C does."""
    update = Loop.update

    def interrupted(loop, step):
        update(loop, step)
        if loop.done == STOPPED_AFTER:
            signal.raise_signal(signal.SIGINT)

    with patch.object(Loop, "update", interrupted), suppress(KeyboardInterrupt):
        run("stopped")


def remove_what_is_large_or_of_this_machine():
    for trace in Path("store/entries").glob("*/trace.npz"):
        shutil.rmtree(trace.parent)
    for sweep in Path("store/sweeps").iterdir():
        if not json.loads((sweep / "sweep.json").read_text())["out"].endswith("stopped"):
            shutil.rmtree(sweep)
    for leader in Path("store/sweeps").glob("*/leader.json"):
        leader.write_text(json.dumps(json.loads(leader.read_text()) | {"host": "host"}))
    for folder in ("scratch", *Path("store").rglob("locks")):
        shutil.rmtree(folder)
    for pattern in ("*.html", "*.tex", "table.md", "results.csv", "*.out"):
        for file in Path().rglob(pattern):
            file.unlink()
    for file in (*Path().glob("*/local.json"), *Path("store/sweeps").glob("*/sweep.json")):
        file.write_text(file.read_text().replace(str(Path.cwd()), "."))


transformers.logging.disable_progress_bar()
Path(sys.argv[1]).mkdir()
os.chdir(sys.argv[1])
write_inputs()
for row in run("run").rows + run("shallow").rows:
    print(row.method, row.status, row.score, row.knob, row.exit_counts)
for method in ("baseline", "pabee", "lean-pabee"):
    harness.export("run", f"exports/{method}", method)
for method in ("pabee", "margin"):
    harness.submit(["run"], method)
run("given")
stop_a_training()
[unstopped] = run("stopped", cache_dir="scratch/store", out="scratch/run").rows
logits = np.load(Path("scratch/run", unstopped.trace_file))["logits"].tolist()
Path("answers.json").write_text(json.dumps({"commands": COMMANDS, "stopped_after": STOPPED_AFTER, "logits": logits}))
remove_what_is_large_or_of_this_machine()
