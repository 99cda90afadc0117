"""FastBERT, Right-Tool and BERxiT."""

import numpy as np
import pytest
import torch
from pytest import approx
from torch.utils.flop_counter import FlopCounterMode

from harness import Evidence, Layout, TaskKind
from methods import berxit, fastbert, right_tool

GOLD = torch.tensor([1])


def test_fastberts_exits_learn_the_last_head(toy_logits):
    assert fastbert.self_distillation_loss(toy_logits.repeat(1, 3, 1), TaskKind.ONE_LABEL).item() == approx(
        0.958051, abs=1e-5
    )


def test_fastbert_exits_on_scaled_entropy(toy_logits, trace_of):
    rule, logits = fastbert.LowUncertainty(), toy_logits.double().numpy()
    measures = [rule.measure(Evidence(logits[:count], np.ones(1), np.zeros(1)))[0] for count in range(1, 5)]
    assert measures == approx([0.992822, 0.839942, 0.275360, 0.129979], abs=1e-5)
    assert [trace_of(logits).exits(rule, speed)[0] + 1 for speed in (0.5, measures[1])] == [3, 2]


def test_a_heads_count_is_that_of_its_products():
    first, layout = torch.ones(1, 32), Layout(np.array([9]), torch.device("cpu"))
    attention = 2 * 9 * (2 * 128 + 2 * 2)  # which torch's counter has no formula for
    for head, given, uncounted in (
        (fastbert.AttentionHead(32, 3), (torch.ones(9, 32), layout), attention),
        (right_tool.MixingHead(32, 3, 4), (first.expand(4, 1, 32),), 0),
        (berxit.DoubtingHead(32, 3), (first,), 0),
    ):
        with FlopCounterMode(display=False) as counter:
            head(*given)
        assert head.flops(np.array(9)) == counter.get_total_flops() + uncounted


def test_right_tools_loss_and_rule(toy_logits, trace_of):
    assert right_tool.exits_loss(toy_logits, GOLD).item() == approx(1.178138, abs=1e-5)
    assert [trace_of(toy_logits / t).exits(right_tool.Calibrated(), 0.7)[0] + 1 for t in (1, 2)] == [2, 3]


def test_right_tool_finds_the_temperature_of_overconfident_logits():
    labels = (torch.arange(1000) < 800).long()
    assert right_tool.temperature(torch.tensor([[0, 3 * np.log(4)]]).repeat(1000, 1), labels) == approx(3, rel=1e-3)


def test_right_tools_exits_share_a_pooler(trained_model):
    stages = trained_model("right-tool").stages
    assert [stage.stop for stage in stages] == [len(stage.head.mix) for stage in stages] == [1, 4, 6, 12]
    assert len({stage.head.pooler.weight for stage in stages}) == 1


@pytest.mark.parametrize(
    ("step", "learned", "value"), [(0, False, 0.018150), (1, False, 1.178138), (2, True, 0.018150), (3, True, 1.159988)]
)
def test_berxit_alternates(toy_logits, step, learned, value):
    assert berxit.alternating_loss(toy_logits, GOLD, step, learned).item() == approx(value, abs=1e-5)


def test_berxits_uncertainty_learns_the_error(toy_logits):
    assert berxit.errors(toy_logits, GOLD)[:, 0].tolist() == [1, 0, 0, 0]
    assert berxit.errors(torch.tensor([[[2.5]]]), torch.tensor([3.0])).item() == approx(0.462117, abs=1e-5)


def test_berxits_exits_share_the_uncertainty_alone(trained_model):
    heads = [stage.head for stage in trained_model("berxit").stages]
    assert (len({head.doubt.weight for head in heads}), len({head.pooler.weight for head in heads})) == (1, 12)
