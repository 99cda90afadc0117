import numpy as np
import psutil
import pytest
import torch
from safetensors.torch import load_file, save_file

import harness
from harness.clock.memory import peak_resident
from harness.training import tensors
from harness.training.tensors import OnDisk, RowFile, load_tensors


@pytest.fixture
def all_are_large(monkeypatch):
    monkeypatch.setattr(tensors, "LARGE_BYTES", 0)


@pytest.mark.parametrize("dtype", tensors.DTYPES.values())
def test_rows_written_in_any_order_are_a_safetensors_file_and_read_back(tmp_path, all_are_large, dtype):
    values, order = torch.randn(50, 3, 4).to(dtype), np.random.default_rng(0).permutation(50)
    file = RowFile.create(tmp_path, "states", dtype, (50, 3, 4))
    for rows in np.array_split(order, 7):
        file.write(rows, values[rows])
    assert torch.equal(load_file(file.file)["states"], values)
    stored, rows = load_tensors(tmp_path)["states"], np.array([49, 0, 7, 7, -2])
    assert type(stored[rows]) is torch.Tensor
    assert torch.equal(stored[rows], values[rows])
    assert "whole" not in vars(stored)


def test_a_stored_tensor_serves_any_other_use_and_keeps_changes_from_the_store(tmp_path, all_are_large):
    values = {"first": torch.randn(9), "states": torch.randn(6, 2), "wrong": torch.tensor([True, False])}
    save_file(values, tmp_path / tensors.TENSORS_FILE)
    loaded, rows = load_tensors(tmp_path), np.array([4, 1])
    assert all(torch.equal(loaded[name][rows % 2], one[rows % 2]) for name, one in values.items())
    stored = loaded["states"]
    assert (isinstance(stored, OnDisk), stored.shape) == (True, (6, 2))
    assert torch.equal(torch.cat([stored, 2 * stored]), torch.cat([values["states"], 2 * values["states"]]))
    stored.numpy()[4] = 0
    assert stored[rows][0].tolist() == [0, 0]
    assert torch.equal(load_tensors(tmp_path)["states"][rows], values["states"][rows])


def test_memory_stays_level_while_200_megabytes_are_written_and_read(tmp_path):
    batch, batches = torch.ones(32, 12, 768), np.random.default_rng(0).permutation(5440).reshape(-1, 32)

    def write_and_read():
        file = RowFile.create(tmp_path, "states", torch.float32, (batches.size, 12, 768))
        for rows in batches:
            file.write(rows, batch)
        stored = load_tensors(tmp_path)["states"]
        assert all(stored[rows].all() for rows in np.arange(batches.size).reshape(-1, 32))

    before = psutil.Process().memory_info().rss
    assert peak_resident(write_and_read) - before < 40e6


def test_students_learn_the_same_from_states_on_the_disk(configure, models, tmp_path, monkeypatch):
    def checksums(store):
        small = {"backbone": models.four, "max_train": 32, "max_eval": 8, "speedups": [2]}
        return [
            row.model_checksum
            for row in harness.run(configure(methods=["pkd", "deebert"], cache_dir=store, **small)).rows
        ]

    in_memory = checksums(tmp_path / "one")
    monkeypatch.setattr(tensors, "LARGE_BYTES", 0)
    assert checksums(tmp_path / "other") == in_memory
    assert all(in_memory)
