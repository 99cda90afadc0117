"""A stored run's methods: do they save on the clock what they save in FLOPs? BENCH_RUN names the run's folder."""

import os

import pytest

import harness


@pytest.mark.skipif("BENCH_RUN" not in os.environ, reason="BENCH_RUN names no run")
def test_the_clock_keeps_up_with_the_count(benchmark, figure, tmp_path):
    settings = {"methods": ["table1"], "batch_sizes": [32], "memory": False, "control": False, "out": tmp_path}
    timings = benchmark.pedantic(harness.time_run, [os.environ["BENCH_RUN"]], settings, rounds=1)
    shares = [
        figure(
            f"{model.title} at {model.target:g}x, {model.split}, batch {done.batch_size}: clock over FLOPs",
            done.speedup.value / model.speedup_flops,
            f"±{done.speedup.margin:.1%}",
        )
        for model in timings.models
        for done in model.passes
    ]
    assert not timings.failed
    assert min(shares) >= 0.9
