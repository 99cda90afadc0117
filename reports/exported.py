"""An exported model's manifest, and its model card."""

from collections.abc import Sequence
from typing import Any, Literal

from reports.markup import Group, Table, escape_markdown, written
from reports.metrics import Metric
from reports.records import FORMAT_VERSION, Provenance, Record, Scale

MANIFEST_FILE, CARD_FILE = "accelbench.json", "README.md"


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
    shapes: dict[str, dict[str, Any]]
    """Of the pre-trained models that it was made from, by name."""
    probe: list[float]
    """The rule's measures and exits on fixed, made-up logits."""


class Manifest(Record):
    """What `accelbench.json` holds."""

    format_version: int = FORMAT_VERSION
    method: str
    title: str
    plugin: str
    """The file or package that defines the method, unless it is built in."""
    task: str
    metric: Metric
    labels: tuple[str, ...]
    """In the order of the logits. Empty for regression."""
    scale: Scale | None = None
    """Where the model gives scores in standard units."""
    text_columns: tuple[str, ...]
    label_column: str
    max_length: int
    backbone: str
    backbone_revision: str
    layout: Literal["transformers", "stages"]
    rule: Rule | None
    runtime: Literal["packed", "reference", "onnx"]
    precision: str
    batch_size: int
    files: list[str]
    """The folder's other files."""
    provenance: Provenance


def model_card(manifest: Manifest, figures: Sequence[Table]) -> str:
    """In Markdown."""
    rule = manifest.rule
    facts = {
        "Made from": f"{manifest.backbone} (revision {manifest.backbone_revision[:12]})",
        "Input": f"{' and '.join(manifest.text_columns)}, cut at {manifest.max_length} tokens",
        "Output": ", ".join(f'"{label}"' for label in manifest.labels) or f"a number: {manifest.label_column}",
        "Exit rule": f"{rule.knob_name} {rule.knob:.6g}, over {len(rule.leaving)} stages" if rule else "none",
        "Runs on": f"the {manifest.runtime} runtime, with floating point in {manifest.precision}",
        "Needs": "accelbench"
        + f" and the plugin {manifest.plugin}" * bool(manifest.plugin and manifest.layout == "stages"),
    }
    notes = [
        "The figures hold for texts like the scored ones." + " Harder texts exit later, and take longer." * bool(rule),
        "The terms of the model that it was made from, and of its training data, apply to it.",
    ]
    if scale := manifest.scale:
        notes.append(f"accelbench gives {scale.offset!r} + {scale.spread!r} times what the last layer does.")
    from_file = manifest.layout == "stages" and manifest.plugin.endswith(".py")
    flag, argument = (" --plugin PLUGIN.py", ', plugins=["PLUGIN.py"]') if from_file else ("", "")
    example = '"a text"' if len(manifest.text_columns) == 1 else '("a text", "another")'
    plain = "It also loads with transformers' `AutoModelForSequenceClassification`. Tokenise with `truncation=True`.\n"
    return "\n".join(
        [
            f"# {escape_markdown(manifest.title)} for {escape_markdown(manifest.task)}\n",
            f"```sh\nbench predict FOLDER texts.csv{flag}\n```\n",
            f'```python\nimport harness\n\nmodel = harness.load_model("FOLDER"{argument})',
            f"print(list(model.predict([{example}])))\n```\n",
            *[plain] * (manifest.layout == "transformers"),
            written([Table("The model", ["", ""], [Group.plain("", facts.items())], notes), *figures], "markdown"),
        ]
    )
