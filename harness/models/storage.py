"""A predictor on disk: its structure and tokenizers as JSON, its weights as safetensors."""

from itertools import count
from pathlib import Path

from harness.models.blend import Blend
from harness.models.encoder import Encoder
from harness.models.entries import empty_encoder, empty_head, encoder_entry
from harness.models.heads import CustomHead, Head
from harness.models.opaque import OpaqueClassifier
from harness.models.predictor import CustomStage, Predictor, Stage
from harness.models.sieved import SievedClassifier
from harness.models.structure import (
    STRUCTURE_FILE,
    STRUCTURE_VERSION,
    AnyStageEntry,
    BlendEntry,
    CustomHeadEntry,
    CustomStageEntry,
    HeadEntry,
    Structure,
    TokenizerEntry,
)
from harness.models.tokens import Tokenizer, shared_tokenizer
from harness.models.weights import WEIGHTS_FILE, load_weights, save_weights, shared_names

TOKENIZER_FILE = "tokenizer-{}.json"
"""The encoders' are numbered first, and then the custom stages'."""


class UnknownHead(LookupError):
    """A stored head or stage is of a plugin that is not loaded."""


def save_predictor(predictor: Predictor, folder: Path) -> None:
    """Write into an existing folder. A weight that stages share is written once."""
    encoders = predictor.encoders
    stages = [_stage_entry(stage, encoders) for stage in predictor.stages]
    readers: list[Encoder | CustomStage] = [*encoders, *predictor.custom_stages]
    for index, reader in enumerate(readers):
        (folder / TOKENIZER_FILE.format(index)).write_text(reader.tokenizer.description, "utf-8")
    tensors = save_weights(predictor, folder)
    Structure(
        version=STRUCTURE_VERSION,
        encoders=[encoder_entry(encoder) for encoder in encoders],
        stages=stages,
        blend=BlendEntry(**predictor.blend.stored()) if predictor.blend else None,
        shared=shared_names(predictor),
        tensors=tensors,
    ).write(folder)


def stored_bytes(folder: Path) -> int:
    """The size of a saved predictor's files."""
    patterns = (STRUCTURE_FILE, TOKENIZER_FILE.format("*"), WEIGHTS_FILE)
    return sum(file.stat().st_size for pattern in patterns for file in folder.glob(pattern))


def load_predictor(folder: Path) -> Predictor:
    """A fresh copy on the CPU, in float32, with nothing frozen and dropout off."""
    structure = Structure.read(folder)
    encoders = [empty_encoder(one, _tokenizer(folder, index, one)) for index, one in enumerate(structure.encoders)]
    further_tokenizers = count(len(encoders))
    stages: list[Stage | CustomStage] = []
    for entry in structure.stages:
        if isinstance(entry, CustomStageEntry):
            stages.append(_custom_stage(entry, _tokenizer(folder, next(further_tokenizers), entry)))
        else:
            stages.append(_stage(entry, encoders[entry.encoder]))
    predictor = Predictor(stages, Blend.restored(structure.blend.model_dump()) if structure.blend else None)
    load_weights(predictor, folder, structure)
    return predictor.eval()


def _stage_entry(stage: Stage | CustomStage, encoders: list[Encoder]) -> AnyStageEntry:
    if isinstance(stage, CustomStage):
        return _custom_stage_entry(stage)
    head, index = stage.head, encoders.index(stage.encoder)
    if isinstance(head, CustomHead):
        return CustomHeadEntry(encoder=index, start=stage.start, stop=stage.stop, kind=head.kind, sizes=head.sizes)
    if type(head) is not Head:
        raise TypeError(f"{type(head).__name__} can't be stored: a head of your own must extend CustomHead.")
    return HeadEntry(
        encoder=index,
        start=stage.start,
        stop=stage.stop,
        outputs=stage.outputs,
        activation=head.activation_name,
        norm=bool(head.norm),
    )


def _custom_stage_entry(stage: CustomStage) -> CustomStageEntry:
    if "kind" not in vars(type(stage)):  # with an inherited one, it would come back as its base class
        raise TypeError(f"{type(stage).__name__} can't be stored: it needs a `kind` of its own.")
    return CustomStageEntry(
        kind=stage.kind,
        outputs=stage.outputs,
        settings=stage.settings,
        max_length=stage.tokenizer.max_length,
        types=stage.tokenizer.types,
    )


def _tokenizer(folder: Path, index: int, entry: TokenizerEntry) -> Tokenizer:
    description = (folder / TOKENIZER_FILE.format(index)).read_text("utf-8")
    return shared_tokenizer(description, entry.max_length, types=entry.types)


def _custom_stage(entry: CustomStageEntry, tokenizer: Tokenizer) -> CustomStage:
    kinds = CustomStage.KINDS | {own.kind: own for own in (OpaqueClassifier, SievedClassifier)}
    if entry.kind not in kinds:
        raise UnknownHead(f"No method that is loaded defines the stage {entry.kind!r}.")
    return kinds[entry.kind](tokenizer, entry.outputs, **entry.settings)


def _stage(entry: HeadEntry | CustomHeadEntry, encoder: Encoder) -> Stage:
    return Stage(encoder, _head(entry, encoder), entry.start, entry.stop)


def _head(entry: HeadEntry | CustomHeadEntry, encoder: Encoder) -> Head | CustomHead:
    if isinstance(entry, HeadEntry):
        return empty_head(encoder, entry.outputs, entry.activation, entry.norm)
    if entry.kind not in CustomHead.KINDS:
        raise UnknownHead(f"No method that is loaded defines the head {entry.kind!r}.")
    return CustomHead.KINDS[entry.kind](**entry.sizes)
