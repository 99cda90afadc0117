"""Why a checkpoint can't be run as transformers runs it. Each check raises an InputError that names the cause."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from harness.errors import describe
from harness.models.adapters import MERGE
from harness.models.families import family_of
from harness.models.opaque import CompleteModel
from harness.models.tokens import Batch, Tokenizer
from harness.tasks.task import Inputs
from reports.errors import InputError

PRETRAINING_HEADS = (
    *("cls.predictions.", "cls.seq_relationship.", "lm_head.", "discriminator_predictions."),
    *("predictions.bias", "predictions.dense.", "predictions.LayerNorm.", "predictions.decoder.", "sop_classifier."),
    *("vocab_transform.", "vocab_layer_norm.", "vocab_projector."),
    *("decoder.weight", "decoder.bias", "lm_predictions.", "mask_predictions.", "final_logits_bias"),
)
NEVER_READ = ("pooler.dense.", "embeddings_project.", "embeddings.position_ids", "embeddings.token_type_ids")
"""Parts of an encoder that earlier versions of transformers saved even where the model had no use for them."""
OLD_BUFFERS = (
    ".attn.bias",
    ".attn.masked_bias",
    ".attention.bias",
    ".attention.masked_bias",
    ".inv_freq",
    "coder.version",
)
"""Constants that they saved too."""
PROBE = "The café's App CRASHED twice!  Refund €20, @help http://a.b/c 😀 東京でﾃｽﾄ\tok"
"""With what tokenizers treat in different ways: case, accents, spaces, mentions, links, emoji and other scripts."""
PROBE_PAIR = Inputs([("the parcel came late", "please refund it")])
LOGIT_TOLERANCE = 1e-3
"""As a share of the largest logit, or of 1. Rounding in float32 is a hundred times less."""


def check_architecture(name: str, config: Any, *, known: bool) -> None:
    """`known` is whether transformers has a sequence classifier for the configuration."""
    if not known:
        raise InputError(
            f"The model {name!r} is a {config.model_type}, for which transformers has no classifier of texts."
        )
    family = family_of(config)
    positions = getattr(config, "position_embedding_type", "absolute")
    if family and family.position_table and positions != "absolute":
        raise InputError(
            f"The model {name!r} has position_embedding_type = {positions}, which transformers 5 no longer reads."
        )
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
    if family and family.positions_follow_padding and config.pad_token_id is None:
        raise InputError(f"The model {name!r} has no pad_token_id in its config.json, and counts positions from it.")


def check_classifier(name: str, config: Any) -> None:
    if not all(kind.endswith("ForSequenceClassification") for kind in config.architectures or ()):
        raise InputError(
            f"The model {name!r} is a {config.architectures[0]}, not a fine-tuned sequence classifier. "
            "To fine-tune it, give it to `bench run` as --backbone."
        )
    if config.problem_type not in (None, "single_label_classification", "multi_label_classification", "regression"):
        raise InputError(
            f"The model {name!r} has the problem_type {config.problem_type!r}, so it is not clear what its outputs "
            "mean. Set it to single_label_classification, multi_label_classification or regression in its config.json."
        )
    if config.problem_type == "regression" and config.num_labels > 1:
        raise InputError(
            f"The model {name!r} is a regression with {config.num_labels} outputs "
            f"({_few(config.id2label.values())}). accelbench predicts one number for a text, or its labels."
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
    config = config.get_text_config()
    if beyond := sorted(token for token, number in theirs.get_vocab().items() if number >= config.vocab_size):
        raise InputError(
            f"The tokenizer of {name!r} has tokens beyond the model's {config.vocab_size:,} embeddings: "
            f"{_few(map(repr, beyond))}. Save the tokenizer that the model was trained with, or call "
            "resize_token_embeddings on the model and train it."
        )


def check_tokens(name: str, config: Any, theirs: Any, ours: Tokenizer) -> None:
    """Hold our tokenizer to transformers', which may have settings or code that a description leaves out."""
    config = config.get_text_config()
    added = " ".join(list(theirs.get_added_vocab())[-20:])
    long = "a b c " * ours.max_length
    for row in [(PROBE,), (f"a {added} b",), (f"d {long}",), (PROBE, ""), (f"d {long}", PROBE)]:
        with trying(f"The tokenizer of {name!r} fails on an ordinary text"):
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
        if ours.types and tokens.types.max() >= getattr(config, "type_vocab_size", np.inf):
            raise InputError(
                f"The tokenizer of {name!r} gives the token type {tokens.types.max()}, and the model has "
                f"{config.type_vocab_size} types (type_vocab_size). Save the tokenizer that it was trained with."
            )


def check_weights(name: str, model: Any, report: dict[str, Any], *, fine_tuned: bool) -> None:
    """`report` is transformers' of loading `model`. Unless that is `fine_tuned`, its pooler and head may be new."""
    if adapters := sorted(key for key in report["unexpected_keys"] if "lora_" in key):
        raise InputError(f"The model {name!r} holds a LoRA adapter that is not merged ({adapters[0]}). {MERGE}")
    if mismatched := [entry for entry in report["mismatched_keys"] if fine_tuned or _in_body(entry[0], model)]:
        key, saved, expected = min(mismatched)
        raise InputError(
            f"The weights of {name!r} don't fit its config.json: {key} has the shape {list(saved)}, "
            f"where that calls for {list(expected)}."
        )
    # transformers fills in what a checkpoint lacks at random, and such a layer would be charged as a trained one.
    if missing := sorted(key for key in report["missing_keys"] if fine_tuned or _in_body(key, model)):
        raise InputError(f"The model {name!r} lacks weights such as {missing[0]}. Check its config.json.")
    if unused := sorted(key for key in report["unexpected_keys"] if _matters(key, model, fine_tuned)):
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


def _in_body(key: str, model: Any) -> bool:
    """Whether a weight belongs to a part of the base model that comes before any pooler."""
    prefix = f"{model.base_model_prefix}."
    parts = {name for name, _ in model.base_model.named_children()} - {"pooler"}
    return key.removeprefix(prefix).split(".")[0] in parts


def _matters(key: str, model: Any, fine_tuned: bool) -> bool:
    """Of a weight that was not loaded. A model to be trained does without any head, and the layers above its own."""
    inner = key.removeprefix(f"{model.base_model_prefix}.")
    if key.startswith(PRETRAINING_HEADS) or inner.endswith(OLD_BUFFERS):
        return False
    if fine_tuned:
        return inner == key or not inner.startswith(NEVER_READ)
    if inner.startswith(NEVER_READ):
        return False
    family = family_of(model.config)
    if family and (layer := re.match(rf"{family.layers}\.(\d+)\.", inner)):
        return int(layer[1]) < model.config.num_hidden_layers
    # DeBERTa-v3's checkpoints keep what only its pre-training read.
    return _in_body(key, model) and not (inner.startswith("embeddings.") and not family)


@torch.no_grad()
def probe_logits(name: str, model: Any, tokenizer: Tokenizer) -> Tensor:
    """Those of transformers' classifier, for `check_logits`."""
    ids, types, _ = torch.from_numpy(tokenizer.encode(PROBE_PAIR).take(np.arange(1)).padded())
    family = family_of(model.config)
    fed = {"token_type_ids": types} if (family.token_types if family else tokenizer.types) else {}
    with trying(f"transformers can't run the model {name!r}"):
        logits: Tensor = model(input_ids=ids, **fed)[0]
    if not logits.isfinite().all():
        raise InputError(f"The model {name!r} is damaged: even in fp32 its weights give logits that are not finite.")
    return logits


@torch.no_grad()
def check_logits(name: str, ours: CompleteModel, expected: Tensor) -> None:
    """Hold our forward pass to transformers', which may read settings that no adapter knows of."""
    logits = ours(Batch(PROBE_PAIR, np.arange(1)))
    if not torch.allclose(logits, expected, rtol=0, atol=LOGIT_TOLERANCE * max(1, float(expected.abs().max()))):
        raise InputError(
            f"accelbench's logits for {name!r} differ from transformers' by {(logits - expected).abs().max():.2g}. "
            "Its config.json changes the architecture in a way that accelbench doesn't follow."
        )


@contextmanager
def trying(failure: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # tokenizers raises a bare Exception
        raise InputError(f"{failure} ({describe(error)}).") from error


def _few(names: Iterable[object]) -> str:
    listed = [str(name) for name in names]
    return ", ".join(listed) if len(listed) <= 6 else f"{', '.join(listed[:6])} and {len(listed) - 6:,} more"
