"""Reading models with transformers. It takes seconds to import, so others import this module where they use it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from huggingface_hub.errors import StrictDataclassError
from transformers import (
    MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING,
    AutoConfig,
    AutoModel,
    AutoModelForSequenceClassification,
)
from transformers.utils import cached_file

from harness.errors import unavailable
from harness.models import opaque_probes, refusals
from harness.models.adapters import ADAPTER_CONFIG, ADAPTER_WEIGHTS, MERGE, Adapter
from harness.models.configurations import new_classifier, stored_config, torchs_attention
from harness.models.description import Description
from harness.models.families import family_of
from harness.models.fast_tokenizer import FastTokenizer
from harness.models.pooling import Pooling
from harness.models.python_tokenizer import CONFIG_FILE, PythonTokenizer, load_tokenizer
from harness.models.tokens import shared_tokenizer
from reports.errors import InputError

CHECKED_LENGTH = 512
"""Our tokenizer is held to transformers' at this length, or at the model's if that is less."""


class Source:
    """Where a model's files are: in one place, or for an adapter also in its base's."""

    def __init__(self, name: str, revision: str | None) -> None:
        """An adapter's `revision` may go on with a plus sign and its base's."""
        own, _, of_base = (revision or "").partition("+")
        self.name, self.revision = name, own or None
        self.adapter: Adapter | None = None
        self.base = self
        # Left to itself, transformers applies an adapter where peft is installed, and elsewhere ignores it.
        if self.file(ADAPTER_CONFIG):
            with _reading(name):
                self.adapter = Adapter(name, self.revision)
            if Source.is_adapter(self.adapter.base):
                raise InputError(f"The base of the adapter {name!r} is an adapter too. {MERGE}")
            self.base = Source(self.adapter.base, of_base or self.adapter.settings.revision)
        elif any(map(self.file, ADAPTER_WEIGHTS)):
            raise InputError(f"The model {name!r} has an adapter's weights, but no {ADAPTER_CONFIG}.")

    @staticmethod
    def is_adapter(name: str) -> bool:
        return bool(_file(name, None, ADAPTER_CONFIG))

    def file(self, name: str) -> Path | None:
        return _file(self.name, self.revision, name)

    def with_file(self, name: str) -> "Source":
        """An adapter may bring a file of its own, in place of its base's."""
        return self if self.adapter and self.file(name) else self.base

    def config(self) -> Any:
        config = self.with_file("config.json").fetch(AutoConfig)
        return self.adapter.classifier_config(config) if self.adapter else config

    def fetch(self, kind: Any, **arguments: Any) -> Any:
        with _reading(self.name):
            return kind.from_pretrained(self.name, revision=self.revision, trust_remote_code=False, **arguments)

    def weights(self, kind: Any, config: Any) -> tuple[Any, dict[str, Any]]:
        """The model, and transformers' report of what it lacks and what it has no place for."""
        reported = {"output_loading_info": True, "ignore_mismatched_sizes": True}
        torch_alone = {"attn_implementation": torchs_attention(config), "use_kernels": False}
        config.output_attentions = False
        model, report = self.base.fetch(kind, config=config, dtype=torch.float32, **reported, **torch_alone)
        if self.adapter:
            with _reading(self.name):
                return self.adapter.merged(model, report)
        return model, report


def description(name: str, commit: str | None, fine_tuned: bool) -> Description:
    """Fetch the configuration and the tokenizer, and refuse a model that accelbench can't run."""
    source = Source(name, commit)
    config = source.config()
    refusals.check_architecture(name, config, known=type(config) in MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING)
    if fine_tuned:
        refusals.check_classifier(name, config)
    tokenizer, described = _tokenizer(source.with_file(CONFIG_FILE), config)
    refusals.check_vocabulary(name, config, tokenizer)

    family = family_of(config)
    fed = "token_type_ids" in tokenizer.model_input_names or bool(family and not fine_tuned)
    types = fed and getattr(config, "type_vocab_size", 2) > 1
    if family:
        shape, longest = family.shape(config), family.longest(config)
    else:
        with refusals.trying(f"transformers can't run the model {name!r}"):
            empty = new_classifier(stored_config(config)).eval()
            longest = opaque_probes.longest(empty, tokenizer.model_max_length)
            shape = opaque_probes.counted_shape(empty, shared_tokenizer(described, longest, types=types))
    refusals.check_tokens(
        name, config, tokenizer, shared_tokenizer(described, min(longest, CHECKED_LENGTH), types=types)
    )

    pooling = family.classifier_pooling(config) if family else "first"
    return Description(
        shape=shape,
        pooling=pooling if fine_tuned else _sentence_pooling(source) or pooling,
        activation=getattr(config, family.activation) if family else "",
        tokenizer=described,
        token_types=types,
        longest=longest,
        usual_length=min(tokenizer.model_max_length, longest),
        outputs=tuple(str(label) for _, label in sorted(config.id2label.items())) if fine_tuned else (),
        several_labels=fine_tuned and config.problem_type == "multi_label_classification",
        base=(source.base.name, source.base.revision) if source.adapter else None,
    )


def _tokenizer(source: Source, config: Any) -> tuple[Any, str]:
    """transformers' own, and its description."""
    with _reading(source.name):
        tokenizer = load_tokenizer(source.name, revision=source.revision, config=config)
        if tokenizer.is_fast:
            return tokenizer, FastTokenizer.describe(tokenizer)
        return tokenizer, PythonTokenizer.describe(tokenizer, source.file)


def _sentence_pooling(source: Source) -> Pooling | None:
    """Of a model that sentence-transformers saved. Any pooling but the mean is taken for the first token's."""
    modules = source.file("modules.json")
    with _reading(source.name):
        for module in json.loads(modules.read_bytes()) if modules else ():
            file = module["type"].endswith(".Pooling") and source.file(f"{module['path']}/config.json")
            if file:
                settings = json.loads(file.read_bytes())
                by_mean = settings.get("pooling_mode_mean_tokens") or settings.get("pooling_mode") == "mean"
                return "mean" if by_mean else "first"
    return None


def pretrained(name: str, revision: str) -> tuple[Any, list[str]]:
    """A bare encoder, or a classifier where we use transformers' head; and the weights that the checkpoint lacks."""
    source = Source(name, revision)
    config = source.config()
    family = family_of(config)
    bare = family and not family.head_norm and not source.adapter
    model, report = source.weights(AutoModel if bare else AutoModelForSequenceClassification, config)
    refusals.check_weights(name, model, report, fine_tuned=False)
    return model, list(report["missing_keys"])


def classifier(name: str, revision: str) -> Any:
    source = Source(name, revision)
    model, report = source.weights(AutoModelForSequenceClassification, source.config())
    refusals.check_weights(name, model, report, fine_tuned=True)
    return model


def _file(name: str, revision: str | None, file: str) -> Path | None:
    """One of a model's files, if it has it."""
    optional = {"_raise_exceptions_for_missing_entries": False, "_raise_exceptions_for_connection_errors": False}
    with _reading(name):
        path = cached_file(name, file, revision=revision, **optional)
    return Path(path) if path else None


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except StrictDataclassError as error:
        raise InputError(f"The model {name!r} has a bad value in its config.json: {error.__cause__}") from error
    except Exception as error:  # transformers, tokenizers, the Hub's client and its HTTP library share no base class
        raise unavailable(name, error) from error
