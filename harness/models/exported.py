"""A static export in accelbench's own layout, as a checkpoint: one that transformers' classifier can't hold."""

from pathlib import Path

from harness.models.description import Description
from harness.models.predictor import Classifier
from harness.models.storage import UnknownHead, load_predictor
from harness.models.structure import STRUCTURE_FILE
from reports.errors import InputError
from reports.exported import MANIFEST_FILE
from reports.folder import read_manifest


def is_export(name: str) -> bool:
    return all(Path(name, file).is_file() for file in (STRUCTURE_FILE, MANIFEST_FILE))


def classifier(name: str) -> Classifier:
    """With any scores in their own units."""
    refusal = InputError(
        f"The export {name} is not one whole encoder in floating point, so no run can start from it. Give the export "
        "of a baseline or of a shallower student."
    )
    try:
        predictor = load_predictor(Path(name))
    except UnknownHead as error:
        raise refusal from error
    head = predictor.only_head
    if head is None or predictor.narrowed or predictor.int8:
        raise refusal
    model, scale = Classifier(predictor.encoders[0], head), read_manifest(Path(name)).scale
    if scale:
        model.rescale(scale.offset, scale.spread)
    return model.eval()


def description(name: str, fine_tuned: bool) -> Description:
    encoder, manifest = classifier(name).encoder, read_manifest(Path(name))
    return Description(
        shape=encoder.shape,
        pooling=encoder.pooling,
        activation=encoder.activation_name,
        tokenizer=encoder.tokenizer.description,
        token_types=encoder.tokenizer.types,
        longest=encoder.family.longest(encoder.model.config),
        usual_length=encoder.tokenizer.max_length,
        outputs=(manifest.labels or ("score",)) if fine_tuned else (),
        several_labels=fine_tuned and manifest.several_labels,
    )
