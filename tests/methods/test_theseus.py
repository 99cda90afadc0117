import pytest
import torch
from pytest import approx

import harness
from methods import theseus
from methods.theseus import Theseus, mix


def test_linear_schedule():
    method = Theseus(replacing_rate=0.3, replacing_steps=0.7 / 0.0006)
    assert [method.rate(step, 9999) for step in (0, 500, 1166, 1167)] == approx([0.3, 0.6, 0.9996, 1], abs=1e-5)


def test_constant_schedule():
    method = Theseus(schedule="constant", replacing_rate=0.5, replacing_steps=2500)
    assert [method.rate(step, 9999) for step in (0, 2499, 2500)] == [0.5, 0.5, 1]


@pytest.mark.parametrize("steps", [1, 2, 1725])
def test_by_default_the_rate_reaches_one_in_any_run(steps):
    assert Theseus().rate(steps - 1, steps) == 1


def test_draws_choose_successors_or_whole_modules():
    assert mix(["s1", "s2", "s3", "s4"], list(range(1, 13)), [1, 0, 0, 1]) == ["s1", 4, 5, 6, 7, 8, 9, "s4"]


def test_depth_must_divide_the_backbones(sweep):
    setup = sweep.entry("theseus").experiment.setup
    assert [Theseus().for_target(setup, target).depth for target in (1.5, 2.4, 2.6, 4)] == [6, 6, 4, 3]
    with pytest.raises(harness.Declined, match="5 layers"):
        Theseus(depth=5).for_target(setup, 2)


def test_only_the_successor_layers_are_trained(sweep, same_weights):
    [baseline], [successor] = sweep.predictor("baseline").stages, sweep.predictor("theseus").stages
    assert same_weights(successor.encoder.model.embeddings, baseline.encoder.model.embeddings)
    assert same_weights(successor.head, baseline.head)
    assert len(successor.encoder.layers) == 6
    assert not any(map(same_weights, successor.encoder.layers, baseline.encoder.layers))


def test_a_second_phase_trains_the_embeddings_and_the_head_too(sweep, configure, same_weights):
    config = configure(methods=["theseus"], speedups=[3], options={"theseus": {"successor_epochs": 1}}, max_eval=8)
    assert not harness.run(config).failed
    plan, [baseline] = harness.plan(config), sweep.predictor("baseline").stages
    [successor] = plan.evaluation(next(iter(plan.entries.values()))[-1], "dev").predictor().stages
    assert not same_weights(successor.encoder.model.embeddings, baseline.encoder.model.embeddings)
    assert not same_weights(successor.head, baseline.head)


def test_a_run_that_draws_no_successor_leaves_the_baselines_first_layers(sweep, configure, same_weights):
    options = {"schedule": "constant", "replacing_rate": 1e-12, "replacing_steps": 1e6}
    config = configure(methods=["theseus"], speedups=[3], options={"theseus": options})
    assert not harness.run(config).failed
    plan = harness.plan(config)
    [successor] = plan.evaluation(next(iter(plan.entries.values()))[-1], "dev").predictor().stages
    assert same_weights(successor.encoder.layers, sweep.predictor("baseline").stages[0].encoder.layers[:4])


def test_modules_are_drawn_independently(sweep, monkeypatch):
    draws = []
    monkeypatch.setattr(theseus, "mix", lambda successors, _, replaced: draws.append(replaced) or successors[:1])

    class Context:
        def classifier(self, need):
            [stage] = sweep.predictor("baseline").stages
            return harness.Classifier(stage.encoder, stage.head)

        def fit(self, model, recipe, loss, predict):
            inputs = sweep.evaluation("baseline").inputs
            for _ in range(1000):
                loss(harness.TrainingBatch(inputs, torch.zeros(1, dtype=int).numpy(), torch.tensor([0]), 0, 10))

    torch.manual_seed(0)
    Theseus(depth=6, replacing_rate=0.1).train(Context())
    assert sum(not any(draw) for draw in draws) / len(draws) == approx(0.531441, abs=0.05)
