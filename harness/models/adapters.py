"""A LoRA adapter, as peft saves it. It is merged into its base model, which is then a classifier like any other."""

from collections.abc import Mapping
from copy import deepcopy
from importlib.util import find_spec
from typing import Any

from torch import Tensor

from reports.errors import InputError

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
PREFIX = "base_model.model."
LAST_LAYERS = ("classifier.weight", "classifier.out_proj.weight", "classification_head.out_proj.weight", "score.weight")
"""Where transformers' sequence classifiers keep the layer that gives the logits."""
MERGE = (
    "Merge it with peft, and give the new folder: "
    "model.merge_and_unload().save_pretrained(NEW), with the tokenizer saved beside it."
)


class Adapter:
    """Its settings and its tensors."""

    def __init__(self, name: str, revision: str | None) -> None:
        if not find_spec("peft"):
            raise InputError(
                f"The model {name!r} is an adapter, which needs an extra. In a clone of accelbench, run: "
                'pip install ".[lora]"'
            )
        from peft import PeftConfig, load_peft_weights

        self.name = name
        self.settings: Any = PeftConfig.from_pretrained(name, revision=revision)
        if (self.settings.peft_type, self.settings.task_type) != ("LORA", "SEQ_CLS"):
            raise InputError(f"The adapter {name!r} is not LoRA with the task_type SEQ_CLS. {MERGE}")
        if getattr(self.settings, "megatron_config", None):  # peft would import the module that it names
            raise InputError(f"The adapter {name!r} needs code of its own (megatron_config). {MERGE}")
        self.base = self.settings.base_model_name_or_path or ""
        if not self.base:
            raise InputError(f"The adapter {name!r} names no base_model_name_or_path in its {ADAPTER_CONFIG}.")
        self.tensors: Mapping[str, Tensor] = load_peft_weights(name, device="cpu", revision=revision)

    def classifier_config(self, config: Any) -> Any:
        """From the base's configuration, or from one that is saved with the adapter. peft itself saves no labels."""
        config = deepcopy(config)
        heads = [self.tensors[PREFIX + name] for name in LAST_LAYERS if PREFIX + name in self.tensors]
        if heads:
            config.architectures = None
            config.num_labels = len(heads[0])  # which keeps the names, if there are as many
        return config

    def merged(self, model: Any, report: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Given the base and transformers' report of loading it, the whole, and what is still amiss in that."""
        from peft import get_peft_model, set_peft_model_state_dict

        adapted = get_peft_model(model, self.settings)
        outcome: Any = set_peft_model_state_dict(adapted, dict(self.tensors))
        brought = {name.removeprefix(PREFIX) for name in self.tensors}
        missing = [key for key in report["missing_keys"] if key not in brought]
        report = {
            "missing_keys": missing + [key for key in outcome.missing_keys if "lora_" in key],
            "mismatched_keys": [entry for entry in report["mismatched_keys"] if entry[0] not in brought],
            "unexpected_keys": [*report["unexpected_keys"], *outcome.unexpected_keys],
        }
        return adapted.merge_and_unload().requires_grad_(True).eval(), report
