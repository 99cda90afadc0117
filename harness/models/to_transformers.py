"""A complete model as plain transformers has it."""

from copy import deepcopy
from pathlib import Path
from typing import Any

from transformers import AutoModelForSequenceClassification
from transformers.initialization import no_init_weights

from harness.models.codebooks import has_codebook
from harness.models.heads import Head
from harness.models.opaque import OpaqueClassifier
from harness.models.predictor import Classifier, Predictor
from harness.models.weights import is_sparse
from reports.kinds import TaskKind

PROBLEM_TYPES = {
    TaskKind.ONE_LABEL: "single_label_classification",
    TaskKind.SEVERAL_LABELS: "multi_label_classification",
    TaskKind.SCORE: "regression",
}


def is_plain(predictor: Predictor) -> bool:
    """Whether one of transformers' sequence classifiers can hold it as it is."""
    [stage, *later] = predictor.stages
    if isinstance(stage, OpaqueClassifier):
        return not later and not predictor.blend and stage.as_it_came
    return is_whole(predictor) and stage.encoder.pooling in stage.encoder.family.poolings


def is_whole(predictor: Predictor) -> bool:
    """Whether it is one whole encoder, not narrowed, sparse or quantised, under its family's usual head."""
    head = predictor.only_head
    if head is None:
        return False
    [stage] = predictor.encoder_stages
    encoder, family = stage.encoder, stage.encoder.family
    usual_form = (family.head_activation(encoder.model.config), bool(family.head_norm))
    usual_head = type(head) is Head and (head.activation_name, bool(head.norm)) == usual_form
    whole = stage.stop == len(encoder.layers) and family.fits_transformers(encoder.model)
    packed = any(is_sparse(linear.weight) or has_codebook(linear) for linear in encoder.linears)
    return usual_head and whole and not (predictor.narrowed or predictor.int8 or packed)


def plain_model(predictor: Predictor, labels: tuple[str, ...] = (), several_labels: bool = False) -> Any:
    """transformers' sequence classifier, with a copy of the weights of a predictor that `is_whole` or `is_plain`."""
    [stage] = predictor.stages
    names = list(labels or map(str, range(stage.outputs)))
    if isinstance(stage, OpaqueClassifier):
        model = deepcopy(stage.model)
        names = [names[output] for output in stage.order.argsort()]
    else:
        model = _rebuilt(stage)
    model.config.id2label = dict(enumerate(names))
    model.config.label2id = {label: index for index, label in enumerate(names)}
    model.config.problem_type = PROBLEM_TYPES[TaskKind.of(stage.outputs, several_labels)]
    model.config.return_dict = True
    return model.eval()


def _rebuilt(stage: Classifier) -> Any:
    encoder, family = stage.encoder, stage.encoder.family
    config = deepcopy(encoder.model.config)
    config.update({"num_labels": stage.outputs} | family.plain_settings(encoder.pooling))
    with no_init_weights():
        model = AutoModelForSequenceClassification.from_config(config, trust_remote_code=False)
    pooler_path, linear_path = family.head
    parts = {
        model.base_model_prefix: family.plain_weights(encoder.model),
        pooler_path: stage.head.pooler.state_dict(),
        linear_path: stage.head.linear.state_dict(),
    }
    if stage.head.norm:
        parts[family.head_norm] = stage.head.norm.state_dict()
    model.load_state_dict({f"{path}.{name}": weight for path, part in parts.items() for name, weight in part.items()})
    return model


def save_plain(predictor: Predictor, labels: tuple[str, ...], folder: Path, *, several_labels: bool = False) -> None:
    """The model and its tokenizer, for `from_pretrained`."""
    model, tokenizer = plain_model(predictor, labels, several_labels), predictor.tokenizer
    model.save_pretrained(folder)
    takes_types = all(encoder.family.token_types for encoder in predictor.encoders)
    types = ["token_type_ids"] if takes_types and tokenizer.types else []
    padding = getattr(model.config, "pad_token_id", None)
    tokenizer.backend.save(folder, ["input_ids", *types, "attention_mask"], padding or 0)
