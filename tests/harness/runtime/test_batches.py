import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from harness import Device
from harness.runtime.batches import passes, token_batches

CPU, GPU = Device(torch.device("cpu")), Device(torch.device("cuda"))
SHORT = st.lists(st.integers(2, 128), min_size=1, max_size=64)
LONG = st.lists(st.integers(129, 600) | st.integers(129, 8192), min_size=1, max_size=64)


def is_within(tokens, lengths, batch):
    return len(batch) == 1 or 0 < len(batch) * lengths[batch].max() <= tokens


@given(SHORT, LONG, st.integers(1, 64))
def test_long_texts_are_batched_within_a_budget_and_change_no_batch_of_short_ones(short, long, batch_size):
    lengths = np.array(long + short)
    rows = np.arange(len(lengths))
    alone, batches = (token_batches(lengths, chosen, batch_size) for chosen in (rows[len(long) :], rows))
    assert sorted(np.concatenate(batches)) == rows.tolist()
    assert (np.diff(lengths[np.concatenate(batches)]) >= 0).all()
    assert list(map(list, batches[: len(alone)])) == list(map(list, alone))
    assert all(is_within(128 * batch_size, lengths, batch) for batch in batches[len(alone) :])


@given(SHORT, LONG, st.sampled_from([CPU, GPU]))
def test_only_a_batch_with_a_long_text_is_parted_and_then_within_a_budget(short, long, device):
    lengths = np.array(long + short)
    rows = np.random.RandomState(0).permutation(len(lengths))
    of_short = rows[rows >= len(long)]
    assert list(map(list, passes(lengths, of_short, len(short), device))) == [list(of_short)]
    parts = passes(lengths, rows, len(rows), device)
    assert sorted(np.concatenate(parts)) == sorted(rows)
    assert all(is_within(128 * len(rows), lengths, part) for part in parts)


@pytest.mark.parametrize(
    ("lengths", "on_cpu", "on_gpu"),
    [
        ([128] * 16, [16], [16]),
        ([200] * 16, [1, 3, 3, 3, 3, 3], [6, 10]),
        ([512] * 16, [1] * 16, [4] * 4),
        ([8000] + [50] * 15, [15, 1], [15, 1]),
    ],
)
def test_the_parts_of_16_examples(lengths, on_cpu, on_gpu):
    sizes = [list(map(len, passes(np.array(lengths), np.arange(16), 16, device))) for device in (CPU, GPU)]
    assert sizes == [on_cpu, on_gpu]
