"""An exported model, or any fine-tuned classifier, ready to answer. An export with a graph needs no torch."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import compress, islice, repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from harness.deploy.served import Said, Served
from harness.deploy.settings import ServingSettings
from harness.errors import damaged_export, not_finite
from reports.errors import InputError
from reports.exported import MANIFEST_FILE, Manifest
from reports.folder import read_manifest
from reports.kinds import TaskKind
from reports.records import Scale, in_own_units

if TYPE_CHECKING:
    from harness.deploy.in_torch import InTorch
    from harness.device import Device
    from harness.models.predictor import Predictor
    from harness.runtime.choice import Runtime
    from harness.runtime.exits import Policy
    from harness.runtime.runner import Runner
    from harness.training.registry import Plugins

log = logging.getLogger(__name__)
BATCHES_AHEAD = 32
"""Texts are read this many batches ahead, to be sorted by length."""


@dataclass(frozen=True)
class Prediction:
    """The answer for one text or pair."""

    label: str | float | tuple[str, ...]
    """The class's name, or for regression the value. Of several labels, the names of all that are given."""
    confidence: float | None
    """The answering stage's probability of that class, or of its yes or no to the label that it is least sure of.

    It is calibrated where the export's manifest has `temperatures`.
    """
    exit: int
    """The stage that answered, from 1."""
    cut: bool
    """Whether the text was longer than the model reads."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Model:
    """`load_model` makes one.

    `revision`, `predictor`, `policy`, `device`, `runtime` and `runner` are of its form in torch, which `bench eval`
    measures. Where a graph answers, that form is loaded only when one of them is read.
    """

    name: str
    labels: tuple[str, ...]
    """In the order of the logits. Empty for regression."""
    kind: TaskKind
    manifest: Manifest | None
    """Of an export."""
    batch_size: int
    served: Served | None
    """The export's graph, where that answers."""
    _in_torch: Callable[[], "InTorch"]

    @property
    def revision(self) -> str:
        return self._in_torch().revision

    @property
    def predictor(self) -> "Predictor":
        return self._in_torch().predictor

    @property
    def policy(self) -> "Policy | None":
        return self._in_torch().policy

    @property
    def device(self) -> "Device":
        return self._in_torch().device

    @property
    def runtime(self) -> "Runtime":
        return self._in_torch().runtime

    @property
    def runner(self) -> "Runner":
        return self._in_torch().runner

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
            if self.served and len(chunk) == 1:
                said, cut = self.served.run_one(chunk[0])
                yield from self._predictions(said, [cut])
            else:
                said, cuts = self.served.run(chunk, self.batch_size) if self.served else self._run_in_torch(chunk)
                yield from self._predictions(said, cuts.tolist())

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

    def _run_in_torch(self, texts: list[tuple[str, ...]]) -> tuple[Said, np.ndarray]:
        """What a graph would say."""
        answers, cut = self._in_torch().run(texts, self.batch_size)
        logits, label = answers.logits, self.kind.predictions(answers.logits)
        if self.kind is TaskKind.SCORE:
            return Said(logits, in_own_units(label, self.scale), answers.exits + 1), cut
        if self.manifest and self.manifest.temperatures:
            logits = logits / np.array(self.manifest.temperatures)[answers.exits, None]
        return Said(answers.logits, label, answers.exits + 1, self.kind.confidence(logits)), cut

    def _predictions(self, said: Said, cut: list[bool]) -> Iterator[Prediction]:
        if not np.isfinite(said.logits).all():
            raise not_finite("fp32")
        if said.confidence is None:  # a score, in its own units
            return map(Prediction, said.label.tolist(), repeat(None), said.exit.tolist(), cut)
        return map(Prediction, map(self.named, said.label.tolist()), said.confidence.tolist(), said.exit.tolist(), cut)

    def named(self, predicted: np.ndarray) -> str | float | tuple[str, ...]:
        """One row of `kind.predictions`, as a `Prediction`'s label."""
        match self.kind:
            case TaskKind.ONE_LABEL:
                return self.labels[int(predicted)]
            case TaskKind.SEVERAL_LABELS:
                return tuple(compress(self.labels, predicted))
            case TaskKind.SCORE:
                return float(in_own_units(predicted, self.scale))


def load_model(model: Path | str, *, plugins: "Plugins" = (), **settings: object) -> Model:
    """Load an export's folder, or a fine-tuned classifier by its Hub name or folder. No code in it is run.

    On a CPU an export's graph answers, with no need of torch or a plugin, unless the settings ask for another runtime
    or precision.

    Args:
        plugins: The file that defines the export's method, if it came from one.
        settings: `ServingSettings`' fields.
    """
    asked = ServingSettings.parse({key: value for key, value in settings.items() if value is not None}, "setting")
    folder = Path(model).expanduser()
    manifest = read_manifest(folder) if (folder / MANIFEST_FILE).exists() else None
    if manifest and asked.max_length not in (None, manifest.max_length):
        raise InputError(f"This export was measured at {manifest.max_length} tokens. Leave out --max-length.")
    name = str(folder.resolve() if manifest else model)  # the working folder may change before it is read

    @cache
    def in_torch() -> "InTorch":
        from harness.deploy.in_torch import load

        return load(name, manifest, asked, plugins)

    if manifest and _graph_answers(manifest, asked):
        served, labels = _served(folder, manifest), manifest.labels
        kind = TaskKind.of(len(labels) or 1, manifest.several_labels)
    else:
        served, labels, kind = None, in_torch().labels, in_torch().kind
    return Model(
        name=str(model),
        labels=labels,
        kind=kind,
        manifest=manifest,
        batch_size=asked.batch_size or (manifest.batch_size if manifest else 32),
        served=served,
        _in_torch=in_torch,
    )


def _graph_answers(manifest: Manifest, asked: ServingSettings) -> bool:
    if not manifest.graph or asked.runtime not in (None, "onnx") or asked.precision not in (None, "fp32"):
        return False
    if asked.device == "auto" and manifest.on_gpu and not asked.runtime:
        from harness.device import Device  # only torch can tell whether this machine has one too

        return Device.choose("auto", "fp32").where.type == "cpu"
    return asked.device in ("auto", "cpu")


def _served(folder: Path, manifest: Manifest) -> Served:
    if manifest.precision != "fp32":
        log.info("This model was measured in %s. Its graph runs in fp32.", manifest.precision)
    try:
        return Served(folder)
    except Exception as error:  # ONNX Runtime, json and tokenizers share no base class
        raise damaged_export(folder, error) from error
