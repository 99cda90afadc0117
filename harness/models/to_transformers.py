"""A complete model as plain transformers has it."""

from copy import deepcopy
from pathlib import Path
from typing import Any

from transformers import AutoModelForSequenceClassification
from transformers.initialization import no_init_weights

from harness.models.heads import Head
from harness.models.predictor import Predictor
from harness.models.weights import is_sparse


def is_plain(predictor: Predictor) -> bool:
    """Whether it is one whole encoder, not narrowed, sparse or quantised, under its family's usual head."""
    head = predictor.only_head
    if head is None:
        return False
    [stage] = predictor.encoder_stages
    encoder = stage.encoder
    usual_head = type(head) is Head and head.activation_name == encoder.family.pooler_activation
    whole = stage.stop == len(encoder.layers)
    sparse = any(is_sparse(linear.weight) for linear in encoder.linears)
    return usual_head and whole and not (predictor.narrowed or predictor.int8 or sparse)


def plain_model(predictor: Predictor, labels: tuple[str, ...] = ()) -> Any:
    """transformers' sequence classifier, with a copy of the weights of a predictor that `is_plain`."""
    [stage] = predictor.encoder_stages
    config, outputs = deepcopy(stage.encoder.model.config), stage.outputs
    config.id2label = dict(enumerate(labels or map(str, range(outputs))))
    config.label2id = {label: index for index, label in config.id2label.items()}
    config.problem_type = "regression" if outputs == 1 else "single_label_classification"
    config.return_dict = True
    with no_init_weights():
        model = AutoModelForSequenceClassification.from_config(config, trust_remote_code=False)
    parts = [stage.encoder.model, stage.head.get_submodule("pooler"), stage.head.linear]
    paths = [model.base_model_prefix, *stage.encoder.family.head]
    model.load_state_dict(
        {f"{path}.{name}": w for path, part in zip(paths, parts, strict=True) for name, w in part.state_dict().items()}
    )
    return model.eval()


def save_plain(predictor: Predictor, labels: tuple[str, ...], folder: Path) -> None:
    """The model and its tokenizer, for `from_pretrained`."""
    [encoder] = predictor.encoders
    plain_model(predictor, labels).save_pretrained(folder)
    types = ["token_type_ids"] if encoder.family.token_types and encoder.tokenizer.types else []
    encoder.tokenizer.backend.save(
        folder, ["input_ids", *types, "attention_mask"], encoder.model.config.pad_token_id or 0
    )
