import numpy as np
import pytest

import harness
from methods.relay import NotWorthIt

SMALL, LARGE = (harness.Shape(depth=depth, width=768, feed_forward=3072, heads=12) for depth in (3, 12))


def seen(probabilities, lengths, stages=1):
    logits = np.log([[[p, 1 - p] for p in probabilities]] * stages)
    return harness.Evidence(logits, np.array(lengths), np.zeros(len(lengths)))


def test_the_measure_is_doubt_over_the_next_stages_cost():
    rule = NotWorthIt([SMALL, LARGE], 2)
    # BERT-base spends about 0.17 GFLOPs on a token, and three of its layers a quarter of that.
    assert rule.measure(seen([0.8, 0.1], [10, 20])) == pytest.approx([0.2 / 0.425, 0.1 / 0.85], rel=0.01)
    assert rule.measure(seen([0.8], [10], stages=2)) == pytest.approx([0.2 / 1.7], rel=0.01)


def test_of_two_inputs_in_equal_doubt_the_short_one_is_passed_on():
    rule = NotWorthIt([LARGE], 2)
    assert rule.exits(seen([0.7, 0.7], [8, 64]), 0.1).tolist() == [False, True]
    assert rule.exits(seen([0.5, 1e-9], [1, 512]), rule.knob.high).all()
    assert not rule.exits(seen([0.5, 1e-9], [1, 512]), rule.knob.low).any()


def test_three_stages_land_on_the_target_and_end_in_the_baseline(configure, models, same_weights):
    config = configure(methods=["relay"], match="flops", options={"relay": {"students": [models.small, models.four]}})
    assert [row.status for row in harness.run(config).rows] == ["ok"] * 3
    work = harness.plan(config)
    [(baseline, relay, _)] = work.entries.values()
    stages = work.evaluation(relay, "dev").predictor().stages
    assert [stage.stop for stage in stages] == [2, 4, 12]
    assert same_weights(stages[-1], work.evaluation(baseline, "dev").predictor())
