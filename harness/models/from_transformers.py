"""Reading models with transformers. It takes seconds to import, so others import this module where they use it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub.errors import StrictDataclassError
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification
from transformers.initialization import no_init_weights
from transformers.utils import cached_file

from harness.errors import unavailable
from harness.models import refusals
from harness.models.description import Description
from harness.models.families import FAMILIES
from harness.models.fast_tokenizer import FastTokenizer
from harness.models.python_tokenizer import PythonTokenizer, load_tokenizer
from harness.models.tokens import shared_tokenizer
from reports.errors import InputError

# Heads that a checkpoint has and we don't load fill a page of warnings. `check_weights` reads the same report.
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
TORCHS_ATTENTION = {"attn_implementation": "sdpa", "output_attentions": False}
"""A model's configuration could otherwise name a kernel on the Hub, which transformers would fetch and run."""
ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors", "adapter_model.bin")


def description(name: str, commit: str | None, fine_tuned: bool) -> Description:
    """Fetch the configuration and the tokenizer, and refuse a model that accelbench can't run."""
    refuse_adapter(name, commit)
    config = _fetch(AutoConfig, name, commit)
    refusals.check_architecture(name, config)
    if fine_tuned:
        refusals.check_classifier(name, config)
    with _reading(name):
        tokenizer = load_tokenizer(name, revision=commit)
    refusals.check_vocabulary(name, config, tokenizer)
    family, fed = FAMILIES[config.model_type], not fine_tuned or "token_type_ids" in tokenizer.model_input_names
    found = Description(
        shape=family.shape(config),
        tokenizer=_described(name, commit, tokenizer),
        token_types=fed and getattr(config, "type_vocab_size", 2) > 1,
        longest=family.longest(config),
        usual_length=min(tokenizer.model_max_length, family.longest(config)),
        outputs=tuple(str(label) for _, label in sorted(config.id2label.items())) if fine_tuned else (),
    )
    ours = shared_tokenizer(found.tokenizer, found.longest, types=found.token_types)
    refusals.check_tokens(name, config, tokenizer, ours)
    return found


def refuse_adapter(name: str, revision: str | None) -> None:
    """transformers applies an adapter where peft is installed, and elsewhere answers with the base model."""
    for file in ADAPTER_FILES:
        if _file(name, revision, file):
            raise InputError(
                f"The model {name!r} has an adapter such as LoRA ({file}), which accelbench doesn't apply. "
                + refusals.MERGE
            )


def base_model(name: str, revision: str) -> tuple[Any, list[str]]:
    """The encoder, and the weights of its pooler that the checkpoint lacks."""
    return _weights(AutoModel, name, revision)


def classifier(name: str, revision: str) -> Any:
    return _weights(AutoModelForSequenceClassification, name, revision)[0]


def new_model(config: dict[str, Any]) -> Any:
    """An encoder whose weights are left unset, for stored ones to replace."""
    settings = {name: value for name, value in config.items() if name != "_attn_implementation"} | TORCHS_ATTENTION
    with no_init_weights():
        return AutoModel.from_config(AutoConfig.for_model(**settings), trust_remote_code=False)


def _described(name: str, commit: str | None, tokenizer: Any) -> str:
    with _reading(name):
        if tokenizer.is_fast:
            return FastTokenizer.describe(tokenizer)
        return PythonTokenizer.describe(tokenizer, partial(_file, name, commit))


def _weights(kind: Any, name: str, revision: str) -> tuple[Any, list[str]]:
    refuse_adapter(name, revision)  # again, as a description that was made offline could not see it
    torch_alone = TORCHS_ATTENTION | {"use_kernels": False}  # which on a GPU would come from the Hub too
    reported = {"output_loading_info": True, "ignore_mismatched_sizes": True}
    model, report = _fetch(kind, name, revision, dtype=torch.float32, **reported, **torch_alone)
    refusals.check_weights(name, model, report)
    return model, report["missing_keys"]


def _fetch(kind: Any, name: str, revision: str | None, **arguments: Any) -> Any:
    with _reading(name):
        return kind.from_pretrained(name, revision=revision, trust_remote_code=False, **arguments)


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
