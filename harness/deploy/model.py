"""An exported model, or any fine-tuned classifier, ready to answer."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, islice
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field, PositiveInt

from harness.deploy.rules import policy_of
from harness.device import Device, has_bf16
from harness.errors import describe, not_finite
from harness.models.checkpoint import Checkpoint, folder_revision
from harness.models.predictor import Predictor
from harness.models.refusals import check_finite
from harness.models.storage import UnknownHead, load_predictor
from harness.options import Options
from harness.runtime.choice import Runtime, device_for
from harness.runtime.exits import Policy
from harness.runtime.runner import Answers, Runner
from harness.tasks.task import Inputs
from harness.training.registry import Plugins, registered_methods
from reports.errors import InputError
from reports.exported import MANIFEST_FILE, Manifest
from reports.folder import read_manifest
from reports.kinds import TaskKind
from reports.records import Scale, in_own_units

log = logging.getLogger(__name__)
BATCHES_AHEAD = 32
"""Texts are read this many batches ahead, to be sorted by length."""


class ServingSettings(Options):
    """How a model runs. What is None is as exported; for another classifier, packed, in fp32, in batches of 32."""

    device: str = "auto"
    precision: Literal["auto", "fp32", "bf16", "fp16"] | None = None
    runtime: Runtime | None = None
    batch_size: PositiveInt | None = None
    max_length: int | None = Field(default=None, ge=8)
    """Of a classifier that is no export. By default, its tokenizer's."""


@dataclass(frozen=True)
class Prediction:
    """The answer for one text or pair."""

    label: str | float | tuple[str, ...]
    """The class's name, or for regression the value. Of several labels, the names of all that are given."""
    confidence: float | None
    """The answering stage's probability of that class, or of its yes or no to the label that it is least sure of."""
    exit: int
    """The stage that answered, from 1."""
    cut: bool
    """Whether the text was longer than the model reads."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Model:
    """`load_model` makes one."""

    name: str
    revision: str
    labels: tuple[str, ...]
    """In the order of the logits. Empty for regression."""
    kind: TaskKind
    manifest: Manifest | None
    """Of an export."""
    predictor: Predictor
    policy: Policy | None
    device: Device
    runtime: Runtime
    batch_size: int

    @cached_property
    def runner(self) -> Runner:
        return Runner(self.predictor, self.device, self.runtime)

    @property
    def scale(self) -> Scale | None:
        return self.manifest.scale if self.manifest else None

    def predict(self, texts: Iterable[str | Sequence[str]]) -> Iterator[Prediction]:
        """One answer for each text or pair, in order. `texts` may be endless: only so many are held at once.

        An export also takes a DataFrame or a dict that has its text columns.
        """
        if isinstance(texts, str):
            raise InputError("predict takes several texts. Put one by itself in a list.")
        if isinstance(texts, Mapping) or hasattr(texts, "columns"):
            texts = self._rows_of(texts)
        return self._answers(map(self.checked, texts))

    def _answers(self, rows: Iterator[tuple[str, ...]]) -> Iterator[Prediction]:
        ahead = BATCHES_AHEAD * self.batch_size if self.batch_size > 1 else 1
        while chunk := list(islice(rows, ahead)):
            yield from self._answer_chunk(chunk)

    def _rows_of(self, table: Any) -> Iterator[tuple[str, ...]]:
        """To iterate over a DataFrame or a dict would give the columns' names."""
        names = self.manifest.text_columns if self.manifest else ()
        present = list(getattr(table, "columns", table))
        if not names or any(present.count(name) != 1 or isinstance(table[name], str) for name in names):
            reads = f" It has no column of texts named {' and '.join(names)}, as the export has." if names else ""
            raise InputError(
                f"predict was given a whole {type(table).__name__}.{reads} Give the texts, as in table['text'], or "
                "pairs, as in zip(table['a'], table['b'])."
            )
        return zip(*(table[name] for name in names), strict=True)

    def checked(self, row: str | Sequence[str]) -> tuple[str, ...]:
        """One row's texts, if they are as many as the model reads."""
        texts = tuple(row) if isinstance(row, list | tuple) else (row,)
        counts = [len(self.manifest.text_columns)] if self.manifest else [1, 2]
        if len(texts) not in counts or not all(isinstance(text, str) for text in texts):
            wanted = " or ".join("one text" if count == 1 else "a pair of texts" for count in counts)
            raise InputError(f"This model reads {wanted} for each row, not {repr(row)[:100]}.")
        return tuple(map(str, texts))

    def _answer_chunk(self, texts: list[tuple[str, ...]]) -> Iterator[Prediction]:
        inputs, runner = Inputs(texts), self.runner
        batches = runner.batches(inputs, np.arange(len(inputs)), self.batch_size)
        answers = Answers.join([runner.run_batch(inputs, batch, self.policy) for batch in batches])
        if not np.isfinite(answers.logits).all():
            raise not_finite(self.device.precision)
        for row, (logits, stage) in enumerate(zip(answers.logits, answers.exits.tolist(), strict=True)):
            cut = bool(runner.tokenizers[stage].encode(inputs).cut[row])
            confidence = None if self.kind is TaskKind.SCORE else float(self.kind.confidence(logits))
            yield Prediction(self.named(self.kind.predictions(logits)), confidence, stage + 1, cut)

    def named(self, predicted: np.ndarray) -> str | float | tuple[str, ...]:
        """One row of `kind.predictions`, as a `Prediction`'s label."""
        match self.kind:
            case TaskKind.ONE_LABEL:
                return self.labels[int(predicted)]
            case TaskKind.SEVERAL_LABELS:
                return tuple(compress(self.labels, predicted))
            case TaskKind.SCORE:
                return float(in_own_units(predicted, self.scale))


def load_model(model: Path | str, *, plugins: Plugins = (), **settings: object) -> Model:
    """Load an export's folder, or a fine-tuned classifier by its Hub name or folder. No code in it is run.

    Args:
        plugins: The file that defines the export's method, if it came from one.
        settings: `ServingSettings`' fields.
    """
    asked = ServingSettings.parse({key: value for key, value in settings.items() if value is not None}, "setting")
    folder = Path(model).expanduser()
    manifest = read_manifest(folder) if (folder / MANIFEST_FILE).exists() else None
    if manifest and asked.max_length not in (None, manifest.max_length):
        raise InputError(f"This export was measured at {manifest.max_length} tokens. Leave out --max-length.")
    if manifest and manifest.layout == "stages":
        registered_methods(plugins)  # and with them their own heads
        predictor = _stages(folder, manifest)
        labels, revision = manifest.labels, folder_revision(folder)
        kind = TaskKind.of(predictor.outputs, manifest.several_labels)
    else:
        found = Checkpoint.find(str(folder if folder.is_dir() else model), asked.max_length, fine_tuned=True)
        predictor, revision = Predictor([found.load_fine_tuned()]), found.revision
        kind = TaskKind.of(len(found.outputs), found.several_labels)
        labels = () if kind is TaskKind.SCORE else found.outputs
    runtime, device = _where(asked, manifest, predictor.int8)
    return Model(
        name=str(model),
        revision=revision,
        labels=labels,
        kind=kind,
        manifest=manifest,
        predictor=predictor,
        policy=policy_of(manifest, predictor, plugins) if manifest else None,
        device=device,
        runtime=runtime,
        batch_size=asked.batch_size or (manifest.batch_size if manifest else 32),
    )


def _stages(folder: Path, manifest: Manifest) -> Predictor:
    try:
        predictor = load_predictor(folder)
    except InputError:
        raise
    except UnknownHead as error:
        raise InputError(f"{error} Install {manifest.plugin}, or give it as --plugin.") from error
    except Exception as error:  # json, tokenizers, safetensors and torch share no base class
        raise InputError(f"The export {folder} is damaged ({describe(error)}). Copy or export it again.") from error
    check_finite(str(folder), predictor)
    return predictor


def _where(asked: ServingSettings, manifest: Manifest | None, int8: bool) -> tuple[Runtime, Device]:
    """As it was exported, as far as this machine and the settings allow."""
    runtime: Runtime = manifest.runtime if manifest else "packed"
    precision = manifest.precision if manifest else "fp32"
    exported = runtime, precision
    suits_onnx = asked.device in ("auto", "cpu") and asked.precision in (None, "fp32")
    if runtime == "onnx" and not suits_onnx:
        runtime = "packed"
    runtime = asked.runtime or runtime
    int8_titles = [manifest.title] if manifest and int8 else []
    where = device_for(runtime, asked.device, "fp32", int8=int8_titles).where
    native = {"fp32": True, "bf16": has_bf16(where), "fp16": where.type == "cuda"}[precision]
    if not native or runtime == "onnx":
        precision = "fp32"
    device = device_for(runtime, str(where), asked.precision or precision)
    if manifest and (runtime, device.precision) != exported:
        log.warning("This model was measured on %s in %s. It runs on %s in %s.", *exported, runtime, device.precision)
    return runtime, device
