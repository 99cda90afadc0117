"""Why a checkpoint can't be run as transformers runs it. Each check raises an InputError that names the cause."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from harness.errors import describe
from harness.models.families import FAMILIES, USUAL_SETTINGS
from harness.models.predictor import Classifier
from harness.models.tokens import Batch, Tokenizer
from harness.tasks.task import Inputs
from reports.errors import InputError

MERGE = (
    "Merge it with peft, and give the new folder: "
    "AutoPeftModelForSequenceClassification.from_pretrained(ADAPTER).merge_and_unload().save_pretrained(NEW), "
    "with the tokenizer saved beside it."
)
PRETRAINING_HEADS = (
    *("cls.predictions.", "cls.seq_relationship.", "lm_head.", "discriminator_predictions."),
    *("predictions.bias", "predictions.dense.", "predictions.LayerNorm.", "predictions.decoder.", "sop_classifier."),
    *("vocab_transform.", "vocab_layer_norm.", "vocab_projector."),
)
NEVER_READ = ("pooler.dense.", "embeddings_project.", "embeddings.position_ids", "embeddings.token_type_ids")
"""Parts of an encoder that earlier versions of transformers saved even where the model had no use for them."""
ENCODER = ("embeddings.", "encoder.", "transformer.")
PROBE = "The café's App CRASHED twice!  Refund €20, @help http://a.b/c 😀 東京でﾃｽﾄ\tok"
"""With what tokenizers treat in different ways: case, accents, spaces, mentions, links, emoji and other scripts."""
PROBE_PAIR = Inputs([("the parcel came late", "please refund it")])
LOGIT_TOLERANCE = 1e-3
"""As a share of the largest logit, or of 1. Rounding in float32 is a hundred times less."""


def check_architecture(name: str, config: Any) -> None:
    if config.model_type not in FAMILIES:
        raise InputError(f"The model {name!r} is a {config.model_type}. Use one of: {', '.join(FAMILIES)}.")
    for setting, usual in USUAL_SETTINGS.items():
        if (value := getattr(config, setting, usual)) != usual:
            raise InputError(f"The model {name!r} has {setting} = {value}. accelbench runs only those with {usual}.")
    if getattr(config, "auto_map", None):
        raise InputError(f"The model {name!r} needs code of its own (auto_map), which accelbench never runs.")
    # To load such weights, transformers may fetch kernels from the Hub and run them.
    if getattr(config, "quantization_config", None) is not None:
        raise InputError(
            f"The model {name!r} is quantised (quantization_config). Give it in floating point: "
            "the methods int8 and q8bert quantise it."
        )
    if any((getattr(config, "pruned_heads", None) or {}).values()):
        raise InputError(
            f"The model {name!r} had attention heads pruned (pruned_heads = {config.pruned_heads}), which "
            "transformers 5 can't load. Give it as it was before: the method head-pruning prunes it."
        )
    if FAMILIES[config.model_type].positions_follow_padding and config.pad_token_id is None:
        raise InputError(f"The model {name!r} has no pad_token_id in its config.json, and counts positions from it.")


def check_classifier(name: str, config: Any) -> None:
    if not all(kind.endswith("ForSequenceClassification") for kind in config.architectures or ()):
        raise InputError(
            f"The model {name!r} is a {config.architectures[0]}, not a fine-tuned sequence classifier. "
            "To fine-tune it, give it to `bench run` as --backbone."
        )
    if config.problem_type == "multi_label_classification":
        raise InputError(f"The model {name!r} gives several labels to a text. accelbench scores one label a text.")
    if config.problem_type not in (None, "single_label_classification", "regression"):
        raise InputError(
            f"The model {name!r} has the problem_type {config.problem_type!r}, so it is not clear what its outputs "
            "mean. Set it to single_label_classification or regression in its config.json."
        )
    if config.problem_type == "regression" and config.num_labels > 1:
        raise InputError(
            f"The model {name!r} is a regression with {config.num_labels} outputs "
            f"({_few(config.id2label.values())}). accelbench predicts one number or one class for a text."
        )
    numbers = sorted(config.id2label)
    if not numbers or numbers != list(range(len(numbers))):
        raise InputError(
            f"The model {name!r} numbers its labels {_few(numbers) or 'not at all'} (id2label in config.json), so it "
            "is not clear which output is which. Number them from 0, in the order of the outputs."
        )
    if unnamed := [number for number in numbers if config.id2label[number] in (None, "")]:
        raise InputError(
            f"The model {name!r} has no name for its output {unnamed[0]}. Add it to id2label in config.json."
        )


def check_vocabulary(name: str, config: Any, theirs: Any) -> None:
    """`theirs` is transformers' tokenizer."""
    if theirs.init_kwargs.get("auto_map"):
        raise InputError(f"The tokenizer of {name!r} needs code of its own (auto_map), which accelbench never runs.")
    if len(theirs) <= len(theirs.all_special_tokens):
        raise InputError(f"The model {name!r} has no vocabulary. Save its tokenizer beside it.")
    if beyond := sorted(token for token, number in theirs.get_vocab().items() if number >= config.vocab_size):
        raise InputError(
            f"The tokenizer of {name!r} has tokens beyond the model's {config.vocab_size:,} embeddings: "
            f"{_few(map(repr, beyond))}. Save the tokenizer that the model was trained with, or call "
            "resize_token_embeddings on the model and train it."
        )


def check_tokens(name: str, config: Any, theirs: Any, ours: Tokenizer) -> None:
    """Hold our tokenizer to transformers', which may have settings or code that a description leaves out."""
    added = " ".join(list(theirs.get_added_vocab())[-20:])
    long = "a b c " * ours.max_length
    for row in [(PROBE,), (f"a {added} b",), (f"d {long}",), (PROBE, ""), (f"d {long}", PROBE)]:
        with _trying(f"The tokenizer of {name!r} fails on an ordinary text"):
            columns = ([text] for text in row)
            expected = theirs(*columns, truncation=True, max_length=ours.max_length, return_token_type_ids=True)
            tokens = ours.encode(Inputs([row]))
        same_types = not ours.types or [tokens.types.tolist()] == expected["token_type_ids"]
        if [tokens.ids.tolist()] != expected["input_ids"] or not same_types:
            raise InputError(
                f"accelbench can't reproduce the tokens that transformers' {type(theirs).__name__} gives for "
                f"{name!r}, as on the text {row[0][:80]!r}."
            )
        if tokens.ids.max() >= config.vocab_size:
            raise InputError(
                f"The tokenizer of {name!r} adds the token {tokens.ids.max()} to a text, beyond the model's "
                f"{config.vocab_size:,} embeddings. Save the tokenizer that the model was trained with."
            )
        if FAMILIES[config.model_type].token_types and tokens.types.max() >= config.type_vocab_size:
            raise InputError(
                f"The tokenizer of {name!r} gives the token type {tokens.types.max()}, and the model has "
                f"{config.type_vocab_size} types (type_vocab_size). Save the tokenizer that it was trained with."
            )


def check_weights(name: str, model: Any, report: dict[str, Any]) -> None:
    """`report` is transformers' of loading `model`, which is a classifier or a bare encoder."""
    whole = model.base_model is not model
    if adapters := sorted(key for key in report["unexpected_keys"] if "lora_" in key):
        raise InputError(f"The model {name!r} holds a LoRA adapter that is not merged ({adapters[0]}). {MERGE}")
    if report["mismatched_keys"]:
        key, saved, expected = min(report["mismatched_keys"])
        raise InputError(
            f"The weights of {name!r} don't fit its config.json: {key} has the shape {list(saved)}, "
            f"where that calls for {list(expected)}."
        )
    # transformers fills in what a checkpoint lacks at random, and such a layer would be charged as a trained one.
    if missing := sorted(key for key in report["missing_keys"] if whole or not key.startswith("pooler.")):
        raise InputError(f"The model {name!r} lacks weights such as {missing[0]}. Check its config.json.")
    if unused := sorted(key for key in report["unexpected_keys"] if _matters(key, model, whole)):
        raise InputError(
            f"The model {name!r} has weights that a {type(model).__name__} has no place for: {_few(unused)}. "
            "Without them it would be another model."
        )
    check_finite(name, model)


def check_finite(name: str, model: Any) -> None:
    for key, weight in model.named_parameters():
        if not weight.detach().sum().isfinite():
            held = "NaN" if weight.isnan().any() else "infinite values"
            raise InputError(
                f"The model {name!r} is damaged: these weights hold {held}: {key}. "
                "Its training may have diverged. Give an earlier checkpoint."
            )


def _matters(key: str, model: Any, whole: bool) -> bool:
    """Of a weight that was not loaded. A bare encoder does without any head, and without the layers above its own."""
    prefix = f"{model.base_model_prefix}."
    if whole:
        return not key.startswith((*PRETRAINING_HEADS, *(prefix + part for part in NEVER_READ)))
    key = key.removeprefix(prefix)
    if layer := re.match(rf"{FAMILIES[model.config.model_type].layers}\.(\d+)\.", key):
        return int(layer[1]) < model.config.num_hidden_layers
    return key.startswith(ENCODER) and not key.startswith(NEVER_READ)


@torch.no_grad()
def probe_logits(name: str, model: Any, tokenizer: Tokenizer) -> Tensor:
    """Those of transformers' classifier, for `check_logits`."""
    ids, types, _ = torch.from_numpy(tokenizer.encode(PROBE_PAIR).take(np.arange(1)).padded())
    fed = {"token_type_ids": types} if FAMILIES[model.config.model_type].token_types else {}
    with _trying(f"transformers can't run the model {name!r}"):
        logits: Tensor = model(input_ids=ids, **fed)[0]
    if not logits.isfinite().all():
        raise InputError(f"The model {name!r} is damaged: even in fp32 its weights give logits that are not finite.")
    return logits


@torch.no_grad()
def check_logits(name: str, ours: Classifier, expected: Tensor) -> None:
    """Hold our forward pass to transformers', which may read settings that no adapter knows of."""
    logits = ours(Batch(PROBE_PAIR, np.arange(1)))
    if not torch.allclose(logits, expected, rtol=0, atol=LOGIT_TOLERANCE * max(1, float(expected.abs().max()))):
        raise InputError(
            f"accelbench's logits for {name!r} differ from transformers' by {(logits - expected).abs().max():.2g}. "
            "Its config.json changes the architecture in a way that accelbench doesn't follow."
        )


@contextmanager
def _trying(failure: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # tokenizers raises a bare Exception
        raise InputError(f"{failure} ({describe(error)}).") from error


def _few(names: Iterable[object]) -> str:
    listed = [str(name) for name in names]
    return ", ".join(listed) if len(listed) <= 6 else f"{', '.join(listed[:6])} and {len(listed) - 6:,} more"
