"""Tiny random models in place of pre-trained ones, so that the contract needs no download."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
import transformers

from harness.models.families import FAMILIES
from harness.tasks import demo

Backbone = Literal["bert", "modernbert"]


@dataclass(frozen=True)
class StandIns:
    """Folders of models that know the demo's words."""

    base: str
    """A BERT of 12 layers."""
    small: str
    """A narrower one of 2, with another vocabulary."""
    four: str
    distilled: str
    """A DistilBERT of 6."""
    shared: str
    """An ALBERT of 12."""
    modern: str
    """A ModernBERT of 6, which pools by the mean, and whose windows are shorter than the demo's texts."""

    @classmethod
    def save(cls, root: Path) -> "StandIns":
        transformers.logging.disable_progress_bar()
        words = sorted({word for (text,) in demo.generate()["train"].inputs.texts for word in text.split()})
        distilled = transformers.DistilBertConfig(n_layers=6, dim=32, hidden_dim=64, n_heads=2)
        albert = transformers.AlbertConfig(embedding_size=16, **_sizes(12, 32))
        special_ids = {"pad_token_id": 0, "cls_token_id": 2, "bos_token_id": 2, "sep_token_id": 3, "eos_token_id": 3}
        modern = transformers.ModernBertConfig(
            local_attention=6, classifier_pooling="mean", **special_ids, **_sizes(6, 32)
        )
        return cls(
            modern=save_stand_in(root / "modern", modern, words),
            base=save_stand_in(root / "base", transformers.BertConfig(**_sizes(12, 32)), words),
            small=save_stand_in(root / "small", transformers.BertConfig(**_sizes(2, 16)), words[::-1]),
            four=save_stand_in(root / "four", transformers.BertConfig(**_sizes(4, 32)), words),
            distilled=save_stand_in(root / "six", distilled, words),
            shared=save_stand_in(root / "shared", albert, words),
        )

    def settings(self, family: Backbone = "bert") -> dict[str, Any]:
        """Of a run on them that takes seconds."""
        complete = {"2": self.small} if family == "modernbert" else {"6": self.distilled}
        return {
            "preset": "smoke",
            "backbone": self.modern if family == "modernbert" else self.base,
            "device": "cpu",
            "precision": "fp32",
            "max_train": 256,
            "max_eval": 300,
            "timed_rows": 16,
            "timing": False,
            "figures": False,
            "timing_seconds": 0,
            "training": {"learning_rate": 1e-3, "epochs": 1},
            "options": {
                "bert-small": {"checkpoints": complete, "cuts": False},
                "cascadebert": {"small_model": self.small},
                "ladder": {"cost": "flops"},  # a clock would not give the same model twice
                "relay": {"students": [self.small]},
                "student": {"augmented": 32, "epochs": 1},
                "albert": {"model": self.shared},
                "albert-pabee": {"model": self.shared},
            },
        }


def _sizes(depth: int, width: int) -> dict[str, int]:
    return {"num_hidden_layers": depth, "hidden_size": width, "intermediate_size": 2 * width, "num_attention_heads": 2}


def save_stand_in(folder: Path, config: Any, words: list[str]) -> str:
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    config.vocab_size, config.initializer_range = len(vocabulary), 0.1
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(config).requires_grad_(False)
    family = FAMILIES[config.model_type]
    # What pre-training would give, so that a few updates learn something: words of one sentiment are alike, and the
    # first token gathers a little of the others at each layer.
    for sign, verdicts in zip((-1, 1), demo.VERDICTS, strict=True):
        model.get_input_embeddings().weight[[vocabulary.index(word) for word in verdicts], :4] += sign
    family.adopt(model)
    model.requires_grad_(False)
    for parts in map(family.parts_of, family.layers_of(model)):
        parts.value.weight[:4, :4] += torch.eye(4)
        parts.attention_output.weight[:4, :4] += torch.eye(4)
    model.save_pretrained(folder, state_dict=family.plain_weights(model))
    transformers.BertTokenizer(vocab={word: index for index, word in enumerate(vocabulary)}).save_pretrained(folder)
    return str(folder)
