"""An exported model's manifest, and its model card."""

import json
import re
from collections.abc import Sequence
from typing import Any, Literal

from reports.markup import Group, Table, escape_markdown, written
from reports.metrics import Metric
from reports.records import Provenance, Record, Scale, Versioned

MANIFEST_FILE, CARD_FILE = "accelbench.json", "README.md"
GRAPH_FILE, GRAPH_TOKENIZER_FILE = "model.onnx", "tokenizer{}.json"
GRAPH_USAGE = """\
import numpy as np
import onnxruntime
from tokenizers import Tokenizer

session = onnxruntime.InferenceSession("FOLDER/model.onnx")
tokenizers = {{suffix: Tokenizer.from_file(f"FOLDER/tokenizer{{suffix}}.json") for suffix in {suffixes}}}


def answer(texts):
    arrays = {{}}
    for suffix, tokenizer in tokenizers.items():
        tokenizer.enable_padding()
        encodings = tokenizer.encode_batch(texts)
        arrays["input_ids" + suffix] = [encoding.ids for encoding in encodings]
        arrays["token_type_ids" + suffix] = [encoding.type_ids for encoding in encodings]
        arrays["attention_mask" + suffix] = [encoding.attention_mask for encoding in encodings]
    feed = {{value.name: np.array(arrays[value.name], np.int64) for value in session.get_inputs()}}
    return session.run({outputs}, feed)


print(answer([{example}]))
"""


class Rule(Record):
    """What it takes to have the method make its exit rule again, and to see that it is the same."""

    knob_name: str
    knob: float
    leaving: tuple[float, ...]
    """For each stage, the share of the examples that reach it which are expected to stop there."""
    options: dict[str, dict[str, Any]]
    """Of the method and of those it needs, by name."""
    composed: dict[str, str]
    """For each composed method, the one that it is made of."""
    signals: int
    train_rows: int
    given_outputs: tuple[int, ...] = ()
    shapes: dict[str, dict[str, Any]]
    """Of the pre-trained models that it was made from, by name."""
    probe: list[float]
    """The rule's measures and exits on fixed, made-up logits."""


class Manifest(Versioned):
    """What `accelbench.json` holds."""

    format_version: int = 2
    method: str
    title: str
    plugin: str
    """The file or package that defines the method, unless it is built in."""
    task: str
    metric: Metric
    labels: tuple[str, ...]
    """In the order of the logits. Empty for regression."""
    several_labels: bool = False
    """Whether a text gets each label whose logit is above 0."""
    scale: Scale | None = None
    """Where the model gives scores in standard units."""
    text_columns: tuple[str, ...]
    label_column: str
    """Empty where each label has a column of its own."""
    max_length: int
    backbone: str
    backbone_revision: str
    baseline: str
    """What its speed-ups refer to, and any teacher was made of. As a rule, the backbone."""
    baseline_revision: str
    layout: Literal["transformers", "stages"]
    rule: Rule | None
    runtime: Literal["native", "packed", "reference", "onnx"]
    precision: str
    batch_size: int
    on_gpu: bool = False
    """Whether it was measured on one."""
    graph: bool = False
    """Whether `model.onnx` is the whole model, with any exit rule, and its tokenizers are beside it."""
    no_graph: str = ""
    """Why not, where one was wanted."""
    temperatures: tuple[float, ...] = ()
    """For each stage, what its logits are divided by for a calibrated confidence. It is 1 where the head has it."""
    not_calibrated: str = ""
    """Why it has none."""
    files: list[str]
    """The folder's other files."""
    provenance: Provenance


def model_card(manifest: Manifest, figures: Sequence[Table]) -> str:
    """In Markdown."""
    facts = Table("The model", ["", ""], [Group.plain("", _facts(manifest).items())], _notes(manifest))
    title = f"# {escape_markdown(manifest.title)} for {escape_markdown(manifest.task)}\n"
    return "\n".join([title, *_usage(manifest), written([facts, *figures], "markdown")])


def _usage(manifest: Manifest) -> list[str]:
    flag = argument = ""
    if manifest.layout == "stages" and manifest.plugin.endswith(".py") and not manifest.graph:
        flag, argument = " --plugin PLUGIN.py", ', plugins=["PLUGIN.py"]'
    example = '"a text"' if len(manifest.text_columns) == 1 else '("a text", "another")'
    lines = [
        f"```sh\nbench predict FOLDER texts.csv{flag}\n```\n",
        f'```python\nimport harness\n\nmodel = harness.load_model("FOLDER"{argument})',
        f"print(list(model.predict([{example}])))\n```\n",
    ]
    if manifest.layout == "transformers":
        lines.append(
            "It also loads with transformers' `AutoModelForSequenceClassification`. Tokenise with `truncation=True`.\n"
        )
    if manifest.graph:
        lines += _graph_usage(manifest, example)
    return lines


def _graph_usage(manifest: Manifest, example: str) -> list[str]:
    further = (re.fullmatch(r"tokenizer(_\d+)\.json", name) for name in manifest.files)
    suffixes = ["", *(match[1] for match in further if match)]
    outputs = ["label", "confidence", "exit"] if manifest.labels else ["label", "exit"]
    code = GRAPH_USAGE.format(suffixes=json.dumps(suffixes), outputs=json.dumps(outputs), example=example)
    label = "the score"
    if manifest.labels:
        label = "a yes or no for each of" if manifest.several_labels else "a place, from 0, among"
        label += f" the `labels` of `{MANIFEST_FILE}`"
    return [f"Or with ONNX Runtime, tokenizers and NumPy alone. `label` is {label}.\n", f"```python\n{code}```\n"]


def _facts(manifest: Manifest) -> dict[str, str]:
    rule, needs = manifest.rule, "accelbench"
    if manifest.plugin and manifest.layout == "stages":
        needs += f" and the plugin {manifest.plugin}"
    runs_on = f"the {manifest.runtime} runtime, with floating point in {manifest.precision}"
    if manifest.graph:
        runs_on = f"any ONNX Runtime, as one graph in fp32; or as it was scored, on {runs_on}"
        needs = f"ONNX Runtime and tokenizers; or {needs}"
    return {
        **_sources(manifest),
        "Input": f"{' and '.join(manifest.text_columns)}, cut at {manifest.max_length} tokens",
        "Output": ", ".join(f'"{label}"' for label in manifest.labels) or f"a number: {manifest.label_column}",
        "Exit rule": f"{rule.knob_name} {rule.knob:.6g}, over {len(rule.leaving)} stages" if rule else "none",
        "Confidence": _confidence(manifest),
        "Runs on": runs_on,
        "Needs": needs,
    }


def _confidence(manifest: Manifest) -> str:
    if manifest.temperatures:
        return "calibrated on the holdout"
    return f"not calibrated: {manifest.not_calibrated}" if manifest.labels else "none"


def _sources(manifest: Manifest) -> dict[str, str]:
    backbone = f"{manifest.backbone} (revision {manifest.backbone_revision[:12]})"
    baseline = f"{manifest.baseline} (revision {manifest.baseline_revision[:12]})"
    if manifest.method == "baseline" or baseline == backbone:
        return {"Made from": baseline}
    return {"Backbone": backbone, "Baseline, and any teacher": baseline}


def _notes(manifest: Manifest) -> list[str]:
    scope = "The figures hold for texts like the scored ones."
    if manifest.rule:
        scope += " Harder texts exit later, and take longer."
    notes = [scope, "The terms of the models that it was made from, and of its training data, apply to it."]
    if manifest.no_graph:
        notes.append(f"It can't be written as one ONNX graph: {manifest.no_graph}.")
    if manifest.several_labels:
        notes.append(
            "A text gets each label whose logit is above 0, and so maybe none. Any thresholds are in the biases."
        )
    if manifest.scale:
        offset, spread = manifest.scale.offset, manifest.scale.spread
        notes.append(f"accelbench gives {offset!r} + {spread!r} times what the last layer does.")
    return notes
