"""A model on the Hub or in a folder: what it is, without its weights, and then the weights."""

import hashlib
import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, AutoTokenizer
from transformers.utils import cached_file

from harness.cost import Shape
from harness.digest import digest
from harness.errors import describe
from harness.models.encoder import Encoder
from harness.models.families import FAMILIES, USUAL_SETTINGS
from harness.models.heads import Head, new_linear
from harness.models.predictor import Classifier
from harness.models.tokens import Tokenizer
from reports.errors import InputError

log = logging.getLogger(__name__)
MODEL_FILES = (".safetensors", ".bin", ".json", ".txt", ".model")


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
    def find(cls, name: str, max_length: int | None = None, *, fine_tuned: bool = False) -> "Checkpoint":
        """Fetch the configuration and the tokenizer. The maximum length is by default the model's own.

        A `fine_tuned` model is fed just as transformers feeds it, even where that leaves out the token types.
        """
        # Heads that a checkpoint has and we don't load fill a page of warnings. `_weights` checks what is missing.
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            folder = Path(cached_file(name, "config.json")).parent
            # The files of one commit belong together, and once they are cached the Hub is not asked about each.
            pinned: dict[str, Any] = {"revision": None if Path(name).is_dir() else folder.name}
            config = AutoConfig.from_pretrained(name, trust_remote_code=False, **pinned)
            tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False, **pinned)
            tokenizer.backend_tokenizer.enable_truncation(512, direction=tokenizer.truncation_side)
        except Exception as error:  # transformers, the Hub's client and its HTTP library share no base class
            raise _unavailable(name, error) from error
        _check_architecture(name, config, fine_tuned)
        family = FAMILIES[config.model_type]
        if len(tokenizer) <= len(tokenizer.all_special_tokens):
            raise InputError(f"The model {name!r} has no vocabulary. Save its tokenizer beside it.")
        max_length = max_length or min(tokenizer.model_max_length, family.longest(config))
        if max_length > (limit := family.longest(config)):
            raise InputError(f"The model {name!r} reads {limit} tokens, not {max_length}. Lower --max-length.")
        fed = not fine_tuned or "token_type_ids" in tokenizer.model_input_names
        return cls(
            name=name,
            revision=folder_revision(folder) if Path(name).is_dir() else folder.name,
            shape=family.shape(config),
            tokenizer=Tokenizer(
                tokenizer.backend_tokenizer.to_str(),
                max_length,
                types=fed and getattr(config, "type_vocab_size", 2) > 1,
            ),
            outputs=tuple(str(config.id2label[index]) for index in range(config.num_labels * fine_tuned)),
        )

    def weight_bytes(self, depth: int | None = None) -> int:
        """About what its word embeddings and the matrices of `depth` layers take in float32."""
        shape, layers = self.shape, 1 if self.shape.shared else depth or self.shape.depth
        table = self.tokenizer.size * (shape.projected_from or shape.width)
        return 4 * (table + layers * shape.width * (4 * shape.width + 2 * shape.feed_forward))

    def load(self, outputs: int, depth: int | None = None) -> Classifier:
        """The embeddings, layers 1 to `depth` (by default all) and any pooler, under a new linear layer."""
        model, missing = self._weights(AutoModel, optional="pooler.")
        family, width = FAMILIES[model.config.model_type], self.shape.width
        if missing and family.pooler:
            log.warning("The model %r has no pre-trained pooler, so its heads start with a random one.", self.name)
        pooler = model.get_submodule(family.pooler) if family.pooler else new_linear(width, width)
        encoder = Encoder(model, self.tokenizer)
        encoder.truncate(depth or self.shape.depth)
        return Classifier(encoder, Head(pooler, outputs, family.pooler_activation))

    def load_fine_tuned(self) -> Classifier:
        """The whole classifier as it stands."""
        model, _ = self._weights(AutoModelForSequenceClassification)
        family = FAMILIES[model.config.model_type]
        pooler, linear = map(model.get_submodule, family.head)
        head = Head(pooler, linear.out_features, family.pooler_activation)
        head.linear = linear
        return Classifier(Encoder(model.base_model, self.tokenizer), head).eval()

    def _weights(self, kind: Any, optional: str | tuple[()] = ()) -> tuple[Any, list[str]]:
        try:
            model, report = kind.from_pretrained(
                self.name,
                revision=self.revision,
                dtype=torch.float32,
                output_loading_info=True,
                trust_remote_code=False,
            )
        except Exception as error:
            raise _unavailable(self.name, error) from error
        # transformers fills in what a checkpoint lacks at random, and such a layer would be charged as a trained one.
        if missing := sorted(key for key in report["missing_keys"] if not key.startswith(optional)):
            raise InputError(f"The model {self.name!r} lacks weights such as {missing[0]}. Check its config.json.")
        return model, report["missing_keys"]


def _check_architecture(name: str, config: Any, fine_tuned: bool) -> None:
    if config.model_type not in FAMILIES:
        raise InputError(f"The model {name!r} is a {config.model_type}. Use one of: {', '.join(FAMILIES)}.")
    for setting, usual in USUAL_SETTINGS.items():
        if (value := getattr(config, setting, usual)) != usual:
            raise InputError(f"The model {name!r} has {setting} = {value}. accelbench runs only those with {usual}.")
    if getattr(config, "auto_map", None):
        raise InputError(f"The model {name!r} needs code of its own (auto_map), which accelbench never runs.")
    if not fine_tuned:
        return
    if not all(kind.endswith("ForSequenceClassification") for kind in config.architectures or ()):
        raise InputError(
            f"The model {name!r} is a {config.architectures[0]}, not a fine-tuned sequence classifier. "
            "To fine-tune it, give it to `bench run` as --backbone."
        )
    if config.problem_type == "multi_label_classification":
        raise InputError(f"The model {name!r} gives several labels to a text. accelbench scores one label a text.")


def folder_revision(folder: Path) -> str:
    """A hash of a model's files."""
    hashes = {}
    for path in folder.iterdir():
        if path.suffix in MODEL_FILES and path.is_file():
            with path.open("rb") as file:
                hashes[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    return digest(hashes)


def _unavailable(name: str, error: Exception) -> InputError:
    absent = ", which is no folder here" * (not Path(name).is_dir())
    return InputError(
        f"Can't load the model {name!r}{absent} ({describe(error)}). Give a name on huggingface.co that this machine "
        "can reach, or a folder written by save_pretrained that holds the tokenizer too."
    )
