"""A model on the Hub or in a folder: what it is, without its weights, and then the weights."""

import hashlib
import logging
from dataclasses import dataclass, field
from pathlib import Path

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import RemoteEntryNotFoundError
from huggingface_hub.utils import disable_progress_bars

from harness.digest import digest
from harness.errors import unavailable
from harness.models.description_cache import read_description
from harness.models.encoder import Encoder
from harness.models.families import FAMILIES
from harness.models.flops import Shape
from harness.models.heads import Head, new_linear
from harness.models.predictor import Classifier
from harness.models.refusals import check_logits, probe_logits
from harness.models.tokens import Tokenizer, shared_tokenizer
from reports.errors import InputError

log = logging.getLogger(__name__)
MODEL_FILES = (".safetensors", ".bin", ".json", ".txt", ".model")
SHORTEST = 5
"""Tokens. A pair's special tokens may take four."""


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """An encoder, pinned to one revision. None of a model's own code is ever run."""

    name: str
    revision: str
    """The Hub's commit, or a hash of the folder's files."""
    shape: Shape
    tokenizer: Tokenizer = field(compare=False)
    outputs: tuple[str, ...] = ()
    """Of a fine-tuned classifier, the names of its outputs."""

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
        commit = None if Path(name).is_dir() else commit or _newest_commit(name)
        found = read_description(name, commit, fine_tuned)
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
            revision=commit or folder_revision(Path(name)),
            shape=found.shape,
            tokenizer=shared_tokenizer(found.tokenizer, max_length, types=found.token_types),
            outputs=found.outputs,
        )

    def weight_bytes(self, depth: int | None = None) -> int:
        """About what its word embeddings and the matrices of `depth` layers take in float32."""
        shape, layers = self.shape, 1 if self.shape.shared else depth or self.shape.depth
        table = self.tokenizer.size * (shape.projected_from or shape.width)
        return 4 * (table + layers * shape.width * (4 * shape.width + 2 * shape.feed_forward))

    def load(self, outputs: int, depth: int | None = None) -> Classifier:
        """The embeddings, layers 1 to `depth` (by default all) and any pooler, under a new linear layer."""
        from harness.models import from_transformers

        model, missing = from_transformers.base_model(self.name, self.revision)
        family, width = FAMILIES[model.config.model_type], self.shape.width
        if missing and family.pooler:
            log.warning("The model %r has no pre-trained pooler, so its heads start with a random one.", self.name)
        pooler = model.get_submodule(family.pooler) if family.pooler else new_linear(width, width)
        encoder = Encoder(model, self.tokenizer)
        encoder.truncate(depth or self.shape.depth)
        return Classifier(encoder, Head(pooler, outputs, family.pooler_activation))

    def load_fine_tuned(self) -> Classifier:
        """The whole classifier as it stands."""
        from harness.models import from_transformers

        model = from_transformers.classifier(self.name, self.revision)
        expected = probe_logits(self.name, model, self.tokenizer)  # before `Encoder` takes the model apart
        family = FAMILIES[model.config.model_type]
        pooler, linear = map(model.get_submodule, family.head)
        head = Head(pooler, linear.out_features, family.pooler_activation)
        head.linear = linear
        classifier = Classifier(Encoder(model.base_model, self.tokenizer), head).eval()
        check_logits(self.name, classifier, expected)
        return classifier


def folder_revision(folder: Path) -> str:
    """A hash of a model's files."""
    hashes = {}
    for path in folder.iterdir():
        if path.suffix in MODEL_FILES and path.is_file():
            with path.open("rb") as file:
                hashes[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    return digest(hashes)


def _newest_commit(name: str) -> str:
    """Offline, the newest that is cached."""
    disable_progress_bars()
    try:
        return Path(hf_hub_download(name, "config.json")).parent.name
    except RemoteEntryNotFoundError as error:
        from harness.models import from_transformers

        from_transformers.refuse_adapter(name, None)  # which is published without a config.json
        raise unavailable(name, error) from error
    except Exception as error:  # the Hub's client and its HTTP library share no base class
        raise unavailable(name, error) from error
