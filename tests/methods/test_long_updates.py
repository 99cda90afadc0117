"""An update of long texts is taken in parts, which must add up to it whatever the method's loss."""

from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers

import harness
from harness.commands.verify.stand_ins import save_stand_in
from harness.runtime.batches import passes
from harness.tasks import demo
from harness.training import loop, method
from methods.q8bert import RoundedInput

METHODS = (
    *("baseline", "cascadebert", "deebert", "distilbert", "fastbert", "kd", "layer-dropping", "layerdrop"),
    *("magnitude-pruning", "minilm", "right-tool", "theseus", "tinybert", "width-pruning"),
    *("low-rank", "ltp", "power-bert"),
)
LONGEST = 260


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    """Of a model without dropout, on texts of 10 to 260 tokens."""
    root, draw = tmp_path_factory.mktemp("long"), np.random.RandomState(0)
    words = [word for verdicts in demo.VERDICTS for word in verdicts]
    sizes = {"num_hidden_layers": 2, "hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    config = transformers.BertConfig(hidden_dropout_prob=0, attention_probs_dropout_prob=0, **sizes)
    backbone = save_stand_in(root / "model", config, words)
    lengths = np.linspace(8, LONGEST - 2, 24).astype(int)
    lines = [f"{' '.join(draw.choice(words, length))},{'ab'[row % 2]}\n" for row, length in enumerate(lengths)]
    (root / "rows.csv").write_text("text,label\n" + "".join(lines))
    options = {
        "cascadebert": {"small_model": backbone, "folds": 2, "repeats": 1},
        "magnitude-pruning": {"mask_every": 1},
        "theseus": {"replacing_rate": 0.6, "replacing_steps": 100},
        "width-pruning": {"step": 0.5},
    }
    training = {"batch_size": 6, "epochs": 1}
    return {"backbone": backbone, "train": root / "rows.csv", "max_train": 12, "max_length": 512} | {
        "methods": METHODS,
        "speedups": [2],
        "training": training,
        "options": options,
    }


def trained(config, parting):
    """Each method's gradients at each update, and the most tokens of any pass, with its padding."""
    found, work = SimpleNamespace(gradients=defaultdict(list), tokens=0), harness.plan(config)
    clip, lay_out, by_job = loop._clip, harness.Layout.__init__, {}

    def spy_clip(weights, exempt, optimizer):
        gradients = (weight.grad.to_dense().flatten() for weight in weights + exempt if weight.grad is not None)
        updates.append(torch.cat(list(gradients)))
        clip(weights, exempt, optimizer)

    def spy_layout(layout, lengths, device):
        found.tokens = max(found.tokens, torch.is_grad_enabled() * len(lengths) * lengths.max())
        lay_out(layout, lengths, device)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.nn.Dropout, "forward", lambda _, values: values)
        patch.setattr(harness.Layout, "__init__", spy_layout)
        patch.setattr(loop, "_clip", spy_clip)
        patch.setattr(loop, "passes", parting)
        patch.setattr(method, "passes", parting)
        for node in work.nodes():
            updates = by_job[node.key] = []
            node.train(work.store)
    [entries] = work.entries.values()
    for entry in entries:
        found.gradients[entry.method.name] = [one for node in entry.node.lineage() for one in by_job[node.key]]
    return found


@pytest.fixture(scope="module")
def both(configure, settings, tmp_path_factory):
    ways = {"parted": passes, "whole": lambda *arguments: [np.concatenate(passes(*arguments))]}
    runs = {
        name: trained(configure(**settings, cache_dir=tmp_path_factory.mktemp(name)), way) for name, way in ways.items()
    }
    return SimpleNamespace(**runs)


@pytest.mark.parametrize("name", METHODS)
def test_the_parts_of_an_update_add_up_to_the_whole(both, name):
    assert len(both.whole.gradients[name]) >= 2
    for parted, whole in zip(both.parted.gradients[name], both.whole.gradients[name], strict=True):
        assert (parted - whole).norm() <= 1e-3 * whole.norm()


def test_no_pass_with_gradients_has_more_tokens_than_a_batch_of_short_texts(both):
    assert both.parted.tokens <= 6 * 128 < both.whole.tokens


def test_an_inputs_limit_moves_once_for_all_the_parts_of_an_update():
    hook, linear, limits = RoundedInput(0.9), torch.nn.Linear(1, 1), []
    for update in ([1.0, 2.0], [5.0, 12.0, 7.0]):
        for part, largest in enumerate(update):
            hook.begins_update = part == 0
            hook(linear, (torch.tensor([largest]),))
        limits.append(hook.limit.item())
    assert limits == pytest.approx([2, 3])
