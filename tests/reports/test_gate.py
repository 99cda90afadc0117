from xml.etree import ElementTree

import numpy as np
import pytest

from reports.errors import InputError
from reports.gate import compare
from reports.gate_output import verdict_junit, verdict_markdown
from reports.records import Ratio
from reports.samples import speedup_interval

LIMITS = {"score_points": 1, "clock_percent": 10, "flops_percent": 1}


@pytest.fixture
def run(row, results):
    """A baseline and PKD on 2,000 examples, with PKD's first `wrong` examples wrong and other values changed."""

    def make(wrong=400, slower=1.0, conditions=(), task="rte", **values):
        ratio = Ratio(value=0.1 / slower, low=0.098 / slower, high=0.102 / slower)
        clocks = {f"speedup_{clock}_{end}": 1 for clock in ("latency", "throughput") for end in ("low", "high")}
        clocks["matmul_ratios"] = {"latency": ratio, "throughput": ratio}
        baseline = row("baseline", 1, 90, task, right=np.arange(2000) >= 200, **clocks)
        score = None if wrong is None else 100 - wrong / 20
        pkd = row("pkd", 2, score, task, right=np.arange(2000) >= (wrong or 0), **values)
        return results(baseline, pkd, **dict(conditions))

    return make


def regressed(before, after, **limits):
    return [(finding.line, finding.kind) for finding in compare(before, after, **LIMITS | limits).regressions]


@pytest.mark.parametrize(
    ("change", "kinds"),
    [
        ({}, []),
        ({"wrong": 300}, []),
        ({"wrong": 420}, []),  # sure, and no more than the tolerance
        ({"wrong": 425}, ["score"]),
        ({"mean_flops": 3.02e9}, []),
        ({"mean_flops": 3.1e9}, ["flops"]),
        ({"status": "missed", "reason": "reached 1.9x"}, ["target"]),
        ({"wrong": None, "reason": "out of memory"}, ["row"]),
        ({"wrong": None, "status": "declined"}, ["row"]),
        ({"speedup_latency": 1.7, "speedup_latency_low": 1.65, "speedup_latency_high": 1.75}, ["latency"]),
        ({"speedup_latency": 1.7, "speedup_latency_low": 1.3, "speedup_latency_high": 2.2}, []),
        ({"speedup_latency": 1.85, "speedup_latency_low": 1.84, "speedup_latency_high": 1.86}, []),
        ({"latency_ms": 999, "throughput_per_s": 1, "title": "Renamed"}, []),
    ],
)
def test_what_is_a_regression(run, change, kinds):
    assert regressed(run(), run(**change)) == [("PKD at 2x", kind) for kind in kinds]


def test_a_drop_past_the_tolerance_that_could_be_chance_passes_and_is_shown(run, row, results):
    right = (np.arange(2000) < 1000) | (np.arange(2000) >= 1430)
    verdict = compare(run(), results(run().rows[0], row("pkd", 2, 78.5, right=right)), **LIMITS)
    assert verdict.passed
    assert "Could be chance (1)" in verdict_markdown(verdict)


def test_a_slower_baseline_shows_against_the_matrix_product(run):
    assert regressed(run(), run(slower=1.2)) == [("BASELINE at 1x", "latency"), ("BASELINE at 1x", "throughput")]
    assert regressed(run(), run(slower=1.2), clock_percent=25) == []


def test_on_a_noisy_machine_the_baseline_must_slow_by_more(run, results):
    def noisy(slower):
        return results(run(slower=slower).rows[0].model_copy(update={"clock_noise": 0.15}))

    assert (len(regressed(noisy(1), noisy(1.15))), len(regressed(noisy(1), noisy(1.4)))) == (0, 2)


def test_rows_and_tasks_that_vanish_are_regressions_and_new_ones_are_not(run, results):
    both, alone = results(*run().rows, *run(task="sst2").rows), results(run().rows[0])
    assert regressed(run(), alone) == [("PKD at 2x", "row")]
    assert regressed(both, run()) == [("BASELINE at 1x", "row"), ("PKD at 2x", "row")]
    assert regressed(alone, both) == []


@pytest.mark.parametrize("change", [{"conditions": {"hardware": "A GPU"}}, {"conditions": {"precision": "bf16"}}])
def test_clocks_on_unlike_hardware_are_left_out_and_said_to_be(run, change):
    verdict = compare(run(), run(slower=2, **change), **LIMITS)
    assert verdict.passed
    assert f"Clocks left out. RTE: {next(iter(change['conditions']))} differs" in verdict_markdown(verdict)
    assert len(ElementTree.fromstring(verdict_junit(verdict)).findall(".//skipped")) == 1


@pytest.mark.parametrize(
    "change", [{"task": "sst2"}, {"conditions": {"data": {"dev": "other"}}}, {"conditions": {"match": "flops"}}]
)
def test_other_data_cannot_be_compared(run, change):
    with pytest.raises(InputError, match="Nothing to compare"):
        compare(run(), run(**change), **LIMITS)


def test_junit_and_the_summary_keep_a_reason_as_text(run):
    verdict = compare(run(), run(wrong=None, reason="<b>&|\x1b"), **LIMITS)
    suite = ElementTree.fromstring(verdict_junit(verdict)).find("testsuite")
    assert (suite.get("failures"), int(suite.get("tests"))) == ("1", len(suite))
    assert suite.find(".//failure").get("message") == "failed (<b>&|)"
    assert r"\<b\>\&\|" in verdict_markdown(verdict)


@pytest.fixture
def simulate(row, results):
    """The share of invocations that fail, where 26 rows have been retrained and timed again, and one has got worse."""

    def timed(draw, speedup):
        """From five rounds of 32 turns, each off by 10%."""
        times = np.exp(0.1 * draw.normal(size=(2, 5, 32)))
        return speedup_interval(times[0], times[1] / speedup)

    def made(draw, rights, slower):
        rows = []
        for number, right in enumerate(rights):
            method, split = f"m{number % 13}" if number % 13 else "baseline", ("matched", "mismatched")[number // 13]
            ratios = {clock: timed(draw, 2 / slower if number == 1 else 2) for clock in ("latency", "throughput")}
            clocks = {
                f"speedup_{c}{part}": value
                for c, r in ratios.items()
                for part, (_, value) in zip(("", "_low", "_high"), r, strict=True)
            }
            clocks |= {"matmul_ratios": ratios} if method == "baseline" else {}
            rows.append(row(method, 2 - (method == "baseline"), 100 * right.mean(), "mnli", split, right, **clocks))
        return results(*rows)

    def share(invocations, drop=0.0, slower=1.0):
        draw, alarms = np.random.default_rng(0), 0
        for _ in range(invocations):
            # 8% of the examples are right in one run only.
            chance, lost = draw.random((26, 2000)), np.full((26, 1), 0.04)
            lost[1] += drop / 2
            always = (chance >= 0.08) & (chance < 0.85)
            before, after = always | (chance < lost), always | ((chance >= lost) & (chance < 0.08))
            found = compare(made(draw, before, 1), made(draw, after, slower), **LIMITS).regressions
            alarms += any((f.column, f.line) == ("MNLI-m", "M1 at 2x") or (not drop and slower == 1) for f in found)
        print(f"{alarms} of {invocations}")
        return alarms / invocations

    return share


def test_false_alarms_are_at_most_one_in_twenty(simulate):
    assert simulate(400) <= 0.05


@pytest.mark.simulation
def test_nine_in_ten_drops_of_three_points_are_caught(simulate):
    assert simulate(200, drop=0.03) >= 0.9


def test_nine_in_ten_slow_downs_by_a_fifth_are_caught(simulate):
    assert simulate(100, slower=1.2) >= 0.9


def test_a_seed_that_failed_in_the_earlier_run_hides_no_other(row, results):
    before = results(row("pkd", 2, 80), row("pkd", 2, None, seed=1))
    assert regressed(before, results(row("pkd", 2, 60), row("pkd", 2, 60, seed=1))) == [("PKD at 2x", "score")]
