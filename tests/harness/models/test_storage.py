"""A stored predictor comes back as it was, or is refused. It never opens as another model."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from harness import Checkpoint, InputError, Predictor, quantise
from harness.models.storage import load_predictor, save_predictor
from harness.models.structure import STRUCTURE_VERSION

LAYER = "parts.0.encoder.model.encoder.layer.0"
PLAIN, BIAS = f"{LAYER}.attention.self.key.weight", f"{LAYER}.attention.self.key.bias"
SPARSE, INT8 = f"{LAYER}.intermediate.dense.weight", f"{LAYER}.output.dense.weight"


@pytest.fixture(scope="module")
def saved(models, tmp_path_factory):
    """Two exits on one pooler, with a sparse matrix and one in int8."""
    model, folder = Checkpoint.find(models.small, 24).load(2), tmp_path_factory.mktemp("saved")
    parts = model.encoder.parts[0]
    parts.expand.weight.data[:, ::2] = 0
    quantise(parts.contract, parts.contract.weight.abs().max(), torch.tensor(3.0))
    predictor = Predictor.with_exits(model.encoder, [model.head.sibling(), model.head])
    save_predictor(predictor, folder)
    return predictor, folder


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved[1], tmp_path / "copy")


def edit_structure(folder, change):
    structure = json.loads((folder / "predictor.json").read_text())
    change(structure)
    (folder / "predictor.json").write_text(json.dumps(structure))


def edit_tensors(folder, change):
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "weights.safetensors").items()}
    change(tensors)
    save_file(tensors, folder / "weights.safetensors")


def as_version_1(structure):
    del structure["version"], structure["tensors"]


def test_a_file_without_a_version_is_version_1_and_opens(saved, folder, same_weights):
    assert json.loads((folder / "predictor.json").read_text())["version"] == STRUCTURE_VERSION
    edit_structure(folder, as_version_1)
    loaded = load_predictor(folder)
    assert same_weights(loaded, saved[0])
    assert loaded.stages[0].head.pooler.weight is loaded.stages[1].head.pooler.weight
    assert loaded.encoders[0].parts[0].contract.input_limit == 3


def test_a_newer_version_says_to_upgrade_whatever_else_it_holds(folder):
    edit_structure(folder, lambda structure: structure.update(version=STRUCTURE_VERSION + 1, stages="new", more=1))
    with pytest.raises(InputError, match=f"version {STRUCTURE_VERSION + 1} of predictor.json.*upgrade accelbench"):
        load_predictor(folder)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda structure: structure.update(pooling="mean"), "pooling"),
        (lambda structure: structure["encoders"][0].update(window=128), "window"),
        (lambda structure: structure["stages"][1].update(pooling="mean"), "pooling"),
        (lambda structure: structure["stages"][1].pop("outputs"), "outputs"),
        (lambda structure: structure["shared"].update({"parts.1.gate.weight": PLAIN}), "parts.1.gate.weight"),
        (lambda structure: structure.update(version="next"), "version"),
    ],
)
def test_a_key_that_is_unknown_or_missing_is_named(folder, change, named):
    edit_structure(folder, change)
    with pytest.raises(InputError, match=f"damaged .*predictor.json.*{named}"):
        load_predictor(folder)


@pytest.mark.parametrize(
    "name",
    ["parts.0.gate.weight", f"{PLAIN}:zero_point", f"{PLAIN}:limit", f"{PLAIN}:input_limit", "parts.9.weight:places"],
)
def test_a_surplus_tensor_is_refused(folder, name):
    edit_structure(folder, as_version_1)
    edit_tensors(folder, lambda tensors: tensors.update({name: torch.ones(1)}))
    with pytest.raises(InputError, match=f"has {name}, which the model has no place for"):
        load_predictor(folder)


@pytest.mark.parametrize("name", [PLAIN, BIAS, SPARSE, f"{SPARSE}:places", f"{SPARSE}:shape", INT8, f"{INT8}:limit"])
def test_a_missing_tensor_is_refused(folder, name):
    edit_structure(folder, as_version_1)
    edit_tensors(folder, lambda tensors: tensors.pop(name))
    with pytest.raises(InputError, match=rf"lacks {name}\)"):
        load_predictor(folder)


def test_the_loss_of_an_optional_tensor_is_seen(folder):
    edit_tensors(folder, lambda tensors: tensors.pop(f"{INT8}:input_limit"))
    with pytest.raises(InputError, match="was written with"):
        load_predictor(folder)


@pytest.mark.parametrize(("name", "fault"), [(BIAS, "has the shape"), (SPARSE, r"has \d+ entries")])
def test_a_tensor_of_another_size_is_refused(folder, name, fault):
    edit_tensors(folder, lambda tensors: tensors.update({name: tensors[name].repeat(2)}))
    with pytest.raises(InputError, match=f"{name} {fault}"):
        load_predictor(folder)


@pytest.mark.parametrize("file", ["predictor.json", "weights.safetensors"])
def test_a_file_that_was_cut_short_is_refused(folder, file):
    (folder / file).write_bytes((folder / file).read_bytes()[:100])
    with pytest.raises(InputError, match=rf"damaged \({file}"):
        load_predictor(folder)
