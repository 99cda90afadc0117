"""Reading models with transformers. It takes seconds to import, so others import this module where they use it."""

from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from harness.errors import unavailable
from harness.models.description import Description
from harness.models.families import FAMILIES, USUAL_SETTINGS
from reports.errors import InputError

# Heads that a checkpoint has and we don't load fill a page of warnings. `_weights` checks what is missing.
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
TORCHS_ATTENTION = {"attn_implementation": "sdpa", "output_attentions": False}
"""A model's configuration could otherwise name a kernel on the Hub, which transformers would fetch and run."""


def description(name: str, commit: str | None, fine_tuned: bool) -> Description:
    """Fetch the configuration and the tokenizer, and refuse a model that accelbench can't run."""
    config, tokenizer = (_fetch(kind, name, commit) for kind in (AutoConfig, AutoTokenizer))
    _check_architecture(name, config, fine_tuned)
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise InputError(f"The model {name!r} has no vocabulary. Save its tokenizer beside it.")
    try:
        # So that the models of one vocabulary have one description, which is then parsed once.
        tokenizer.backend_tokenizer.no_padding()
        tokenizer.backend_tokenizer.enable_truncation(512, direction=tokenizer.truncation_side)
    except AttributeError as error:
        raise unavailable(name, error) from error
    family, fed = FAMILIES[config.model_type], not fine_tuned or "token_type_ids" in tokenizer.model_input_names
    return Description(
        shape=family.shape(config),
        tokenizer=tokenizer.backend_tokenizer.to_str(),
        token_types=fed and getattr(config, "type_vocab_size", 2) > 1,
        longest=family.longest(config),
        usual_length=min(tokenizer.model_max_length, family.longest(config)),
        outputs=tuple(str(config.id2label[index]) for index in range(config.num_labels * fine_tuned)),
    )


def base_model(name: str, revision: str) -> tuple[Any, list[str]]:
    """The encoder, and the weights of its pooler that the checkpoint lacks."""
    return _weights(AutoModel, name, revision, optional="pooler.")


def classifier(name: str, revision: str) -> Any:
    return _weights(AutoModelForSequenceClassification, name, revision)[0]


def new_model(config: dict[str, Any]) -> Any:
    """An encoder without pre-trained weights."""
    settings = {name: value for name, value in config.items() if name != "_attn_implementation"} | TORCHS_ATTENTION
    return AutoModel.from_config(AutoConfig.for_model(**settings), trust_remote_code=False)


def _weights(kind: Any, name: str, revision: str, optional: str | tuple[()] = ()) -> tuple[Any, list[str]]:
    torch_alone = TORCHS_ATTENTION | {"use_kernels": False}  # which on a GPU would come from the Hub too
    model, report = _fetch(kind, name, revision, dtype=torch.float32, output_loading_info=True, **torch_alone)
    # transformers fills in what a checkpoint lacks at random, and such a layer would be charged as a trained one.
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith(optional)):
        raise InputError(f"The model {name!r} lacks weights such as {missing[0]}. Check its config.json.")
    return model, report["missing_keys"]


def _fetch(kind: Any, name: str, revision: str | None, **arguments: Any) -> Any:
    try:
        return kind.from_pretrained(name, revision=revision, trust_remote_code=False, **arguments)
    except Exception as error:  # transformers, the Hub's client and its HTTP library share no base class
        raise unavailable(name, error) from error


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
