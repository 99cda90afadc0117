"""transformers' configurations as data, and its models made from them. Others import this module where they use it."""

import json
from typing import Any

import torch
import transformers
from transformers import (
    MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING,
    AutoConfig,
    AutoModel,
    AutoModelForSequenceClassification,
)
from transformers.initialization import no_init_weights

# Heads that a checkpoint has and we don't load fill a page of warnings. `check_weights` reads the same report.
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def stored_config(config: Any) -> dict[str, Any]:
    """As JSON has it, and without the place that it came from."""
    return json.loads(config.to_json_string(use_diff=False)) | {"_name_or_path": ""}


def new_model(config: dict[str, Any]) -> Any:
    """An encoder whose weights are left unset, for stored ones to replace."""
    return _unset(AutoModel, config)


def new_classifier(config: dict[str, Any]) -> Any:
    """Likewise a sequence classifier."""
    return _unset(AutoModelForSequenceClassification, config)


def _unset(kind: Any, fields: dict[str, Any]) -> Any:
    settings = {name: value for name, value in fields.items() if not name.endswith("attn_implementation")}
    config = AutoConfig.for_model(**settings | {"output_attentions": False})
    with no_init_weights():
        return kind.from_config(
            config, trust_remote_code=False, dtype=torch.float32, attn_implementation=torchs_attention(config)
        )


def torchs_attention(config: Any) -> str:
    """torch's own. A configuration could otherwise name a kernel on the Hub, which transformers would fetch and run."""
    return "sdpa" if MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING[type(config)]._supports_sdpa else "eager"
