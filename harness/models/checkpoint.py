"""A model on the Hub or in a folder: what it is, without its weights, and then the weights."""

import hashlib
import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from huggingface_hub.utils import disable_progress_bars
from torch import nn

from harness.digest import digest
from harness.errors import Declined, unavailable
from harness.models import exported
from harness.models.adapters import ADAPTER_CONFIG
from harness.models.description_cache import read_description
from harness.models.encoder import Encoder
from harness.models.families import FAMILIES
from harness.models.flops import CountedShape, Shape
from harness.models.heads import Head, new_linear
from harness.models.opaque import CompleteModel, OpaqueClassifier, last_linear
from harness.models.opaque_probes import counted_shape, ignores_padding
from harness.models.pooling import Pooling
from harness.models.predictor import Classifier
from harness.models.refusals import check_logits, probe_logits, trying
from harness.models.tokens import Tokenizer, shared_tokenizer
from reports.errors import InputError

log = logging.getLogger(__name__)
MODEL_FILES = (".safetensors", ".bin", ".json", ".txt", ".model")
SHORTEST = 5
"""Tokens. A pair's special tokens may take four."""


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """A model, pinned to one revision. None of a model's own code is ever run."""

    name: str
    revision: str
    """The Hub's commit, or a hash of the folder's files. An adapter's goes on with a plus sign and its base's."""
    shape: Shape
    tokenizer: Tokenizer = field(compare=False)
    outputs: tuple[str, ...] = ()
    """Of a fine-tuned classifier, the names of its outputs."""
    several_labels: bool = False
    """Whether such a classifier gives a text any number of them."""
    pooling: Pooling = "first"
    """What it was trained to sum a text up by."""
    activation: str = field(default="", compare=False)

    @classmethod
    def find(
        cls,
        name: str,
        max_length: int | None = None,
        *,
        fine_tuned: bool = False,
        commit: str | None = None,
        or_less: bool = False,
    ) -> "Checkpoint":
        """Fetch the configuration and the tokenizer, by default of the Hub's newest commit and at the model's length.

        A `fine_tuned` model is fed just as transformers feeds it, even where that leaves out the token types. With
        `or_less`, a model that can't read `max_length` tokens reads all that it can.
        """
        own, _, of_base = (commit or "").partition("+")
        revision = _revision(name, own)
        if exported.is_export(name):
            found = exported.description(name, fine_tuned)
        else:
            found = read_description(name, None if Path(name).is_dir() else revision, fine_tuned)
        if found.base:
            base, asked_for = found.base
            revision += "+" + _revision(base, of_base, asked_for)
        if max_length and or_less:
            max_length = min(max_length, found.longest)
        if not max_length and found.usual_length < SHORTEST:
            raise InputError(
                f"The tokenizer of {name!r} has model_max_length = {found.usual_length}. Give --max-length."
            )
        if (max_length := max_length or found.usual_length) > found.longest:
            raise InputError(f"The model {name!r} reads {found.longest} tokens, not {max_length}. Lower --max-length.")
        return cls(
            name=name,
            revision=revision,
            shape=found.shape,
            tokenizer=shared_tokenizer(found.tokenizer, max_length, types=found.token_types),
            outputs=found.outputs,
            several_labels=found.several_labels,
            pooling=found.pooling,
            activation=found.activation,
        )

    @property
    def opaque(self) -> bool:
        """Whether its architecture has no adapter, so that it is only ever trained and run whole."""
        return isinstance(self.shape, CountedShape)

    def require_layers(self) -> None:
        """For a method that takes the model apart. Raises `Declined` if it is opaque."""
        if self.opaque:
            raise Declined(f"it needs the layers of {Path(self.name).name}, which accelbench runs only whole")

    def weight_bytes(self, depth: int | None = None) -> int:
        """About what its word embeddings and the matrices of `depth` layers take in float32."""
        shape, layers = self.shape, 1 if self.shape.shared else depth or self.shape.depth
        table = self.tokenizer.size * (shape.projected_from or shape.width)
        return 4 * (table + layers * shape.width * (4 * shape.width + shape.unit_vectors * shape.feed_forward))

    def load(self, outputs: int, depth: int | None = None) -> CompleteModel:
        """The embeddings, layers 1 to `depth` (by default all) and its pooler, or a new one, under a new last layer."""
        if self.opaque:
            if depth not in (None, self.shape.depth):
                self.require_layers()
            return self._load_opaque(outputs)
        if exported.is_export(self.name):
            whole = self._load_export()
            encoder, head = whole.encoder, Head(whole.head.pooler, outputs, whole.head.activation_name, whole.head.norm)
        else:
            encoder, head = self._load_encoder(outputs)
        encoder.truncate(depth or self.shape.depth)
        return Classifier(encoder, head)

    def _load_export(self) -> Classifier:
        model = exported.classifier(self.name)
        model.encoder.tokenizer, model.encoder.pooling = self.tokenizer, self.pooling
        return model

    def _load_encoder(self, outputs: int) -> tuple[Encoder, Head]:
        from harness.models import from_transformers

        model, missing = from_transformers.pretrained(self.name, self.revision)
        family, width = FAMILIES[model.config.model_type], self.shape.width
        if family.head_norm:
            head = _head_of(model, outputs)
        else:
            if family.pooler and any(key.startswith("pooler.") for key in missing):
                log.warning("The model %r has no pre-trained pooler, so its heads start with a random one.", self.name)
            pooler = model.base_model.get_submodule(family.pooler) if family.pooler else new_linear(width, width)
            head = Head(pooler, outputs, family.pooler_activation)
        return Encoder(model.base_model, self.tokenizer, self.pooling), head

    def _load_opaque(self, outputs: int) -> OpaqueClassifier:
        from harness.models import from_transformers

        model, _ = from_transformers.pretrained(self.name, self.revision)
        path, old = last_linear(model)
        new = new_linear(old.in_features, outputs)
        if old.bias is None:
            new.register_parameter("bias", None)
        model.set_submodule(path, new)
        model.config.num_labels, model.config.problem_type = outputs, None
        return self._opaque(model, outputs)

    def _opaque(self, model: Any, outputs: int) -> OpaqueClassifier:
        """From transformers' classifier."""
        from harness.models.configurations import stored_config

        with trying(f"transformers can't run the model {self.name!r}"):
            stage = OpaqueClassifier(
                self.tokenizer,
                outputs,
                config=stored_config(model.config),
                shape=counted_shape(model, self.tokenizer).stored(),
                pooling=self.pooling,
                pads=False,
                model=model.base_model if self.pooling == "mean" else model,
            ).eval()
            stage.settings["pads"] = ignores_padding(stage)
        return stage

    def load_fine_tuned(self) -> CompleteModel:
        """The whole classifier as it stands."""
        from harness.models import from_transformers

        if exported.is_export(self.name):
            return self._load_export()
        model = from_transformers.classifier(self.name, self.revision)
        expected = probe_logits(self.name, model, self.tokenizer)  # before `Encoder` takes the model apart
        classifier: CompleteModel
        if self.opaque:
            classifier = self._opaque(model, len(self.outputs))
        else:
            head = _head_of(model, len(self.outputs))
            head.linear = last_linear(model)[1]
            classifier = Classifier(Encoder(model.base_model, self.tokenizer, self.pooling), head).eval()
        check_logits(self.name, classifier, expected)
        return classifier


def _head_of(model: Any, outputs: int) -> Head:
    """That of transformers' classifier, with a new last layer."""
    family = FAMILIES[model.config.model_type]
    pooler = model.get_submodule(family.head[0])
    if pooler.bias is None:  # the standard head has one
        pooler.bias = nn.Parameter(torch.zeros(pooler.out_features))
    norm = model.get_submodule(family.head_norm) if family.head_norm else None
    return Head(pooler, outputs, family.head_activation(model.config), norm)


def folder_revision(folder: Path) -> str:
    """A hash of a model's files."""
    hashes = {}
    for path in folder.iterdir():
        if path.suffix in MODEL_FILES and path.is_file():
            with path.open("rb") as file:
                hashes[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    return digest(hashes)


def _revision(name: str, pinned: str, branch: str | None = None) -> str:
    """Of a folder, or of a model on the Hub: the commit that is pinned, or else the newest."""
    if Path(name).is_dir():
        return folder_revision(Path(name))
    try:
        return pinned or _newest_commit(name, branch)
    except Exception as error:  # the Hub's client and its HTTP library share no base class
        raise unavailable(name, error) from error


def _newest_commit(name: str, branch: str | None) -> str:
    """Offline, the newest that is cached."""
    disable_progress_bars()
    try:
        return Path(hf_hub_download(name, "config.json", revision=branch)).parent.name
    except EntryNotFoundError as error:
        try:
            return Path(hf_hub_download(name, ADAPTER_CONFIG, revision=branch)).parent.name  # an adapter has no other
        except EntryNotFoundError:
            raise error from None
