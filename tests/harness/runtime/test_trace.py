import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.errors import RuntimeMismatch
from harness.runtime.runner import Answers
from harness.runtime.trace import Trace
from methods.cascadebert import Confident
from methods.deebert import LowEntropy
from methods.pabee import Patience

RULES = [LowEntropy(3), Confident(), Patience(5, 0)]


def random_trace(seed, examples=12, decimals=6):
    draw = np.random.default_rng(seed)
    costs = draw.integers(1, 9, (5, examples)).cumsum(0)
    logits = draw.normal(size=(5, examples, 3)).round(decimals)
    return Trace(logits=logits, layers=costs, flops=costs, lengths=np.ones(examples, int), hashes=np.zeros(examples))


@given(st.integers(0, 999), st.sampled_from(RULES), st.floats(1.01, 7), st.sampled_from([0, 6]))
def test_no_knob_comes_nearer_the_target_than_the_solved_one(seed, rule, target, decimals):
    trace = random_trace(seed, decimals=decimals)

    def miss(knob):
        return abs(trace.layers[-1].sum() / trace.layers[trace.exits(rule, knob), np.arange(12)].sum() - target)

    knob = trace.solve(rule, trace.layers, trace.layers[-1], target)
    rivals = range(1, 5) if rule.knob.discrete else np.linspace(rule.knob.low, rule.knob.high, 60)
    assert rule.knob.low <= knob <= rule.knob.high
    assert miss(knob) <= min(map(miss, rivals))


def test_a_threshold_lies_midway_between_observed_values():
    logits = np.log([[[0.6, 0.4], [0.9, 0.1], [0.7, 0.3]]] * 2)
    costs = np.array([[2] * 3, [14] * 3])
    trace = Trace(logits=logits, layers=costs, flops=costs, lengths=np.ones(3), hashes=np.zeros(3))
    assert trace.settings(Confident()) == pytest.approx([1, 0.8, 0.65, 0])


def real_run(trace, logits, rule, knob):
    exits = Trace(**vars(trace) | {"logits": logits}).exits(rule, knob)
    return Answers(
        np.arange(len(exits)), np.where(np.arange(5)[:, None, None] <= exits[:, None], logits, np.nan), exits
    )


def test_a_real_run_may_differ_at_a_boundary_alone():
    trace, rule = random_trace(0), Confident()
    trace.logits[0, 0] = np.log([0.7 - 1e-6, 0.2, 0.1 + 1e-6])
    nudged = trace.logits.copy()
    nudged[0, 0, 0] += 5e-5
    assert trace.confirm(real_run(trace, trace.logits, rule, 0.7), trace.policy(rule, 0.7), exact=True) == 0
    assert trace.confirm(real_run(trace, nudged, rule, 0.7), trace.policy(rule, 0.7), exact=True) == 1
    nudged[0, 0, 0] += 1e-3
    with pytest.raises(RuntimeMismatch, match="logits up to"):
        trace.confirm(real_run(trace, nudged, rule, 0.7), trace.policy(rule, 0.7), exact=True)


def test_a_real_run_at_another_knob_is_caught():
    trace, rule = random_trace(0), Confident()
    with pytest.raises(RuntimeMismatch, match="exits"):
        trace.confirm(real_run(trace, trace.logits, rule, 0.5), trace.policy(rule, 0.7), exact=True)


def test_in_low_precision_disagreement_is_counted_and_bounded():
    trace = random_trace(0, examples=20)
    changed = trace.logits.copy()
    changed[:, :2] *= -1
    assert trace.confirm(real_run(trace, changed, None, 0), None, exact=False) == 2
    changed[:, 2] *= -1
    with pytest.raises(RuntimeMismatch, match="3 of 20"):
        trace.confirm(real_run(trace, changed, None, 0), None, exact=False)


def test_a_policy_expects_the_share_of_arrivals_that_leave_each_stage():
    top = np.array([[0.9, 0.6, 0.6, 0.6], [0.6, 0.6, 0.6, 0.6], [0.9, 0.9, 0.9, 0.6], [0.9] * 4, [0.6] * 4])
    trace = Trace(
        logits=np.log(np.stack([top, 1 - top], -1)), layers=top, flops=top, lengths=np.ones(4), hashes=np.zeros(4)
    )
    assert trace.policy(Confident(), 0.8).leaving == pytest.approx([1 / 4, 0, 2 / 3, 1, 0])


def test_rounding_in_a_large_regression_is_no_mismatch():
    ones, logits = np.ones(1), np.full((1, 1, 1), 1200.0)
    trace = Trace(logits=logits, layers=ones[None], flops=ones[None], lengths=ones, hashes=ones)
    assert trace.confirm(Answers(np.arange(1), logits + 2e-4, np.zeros(1, int)), None, exact=True) == 0
    with pytest.raises(RuntimeMismatch):
        trace.confirm(Answers(np.arange(1), logits + 1, np.zeros(1, int)), None, exact=True)
