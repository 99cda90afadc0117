"""A stored run's methods: do they save on the clock what they save in FLOPs? BENCH_RUN names the run's folder."""

import os

import pytest

import harness

LEAST_SHARE, LEAST_WHERE_NARROWED = 0.9, 0.75


@pytest.mark.skipif("BENCH_RUN" not in os.environ, reason="BENCH_RUN names no run")
def test_the_clock_keeps_up_with_the_count(benchmark, figure, tmp_path):
    run, settings = os.environ["BENCH_RUN"], {"batch_sizes": [32], "memory": False, "control": False, "out": tmp_path}
    rows = harness.read_results(run).rows
    narrowed = {row.method for row in rows if row.kind == "static" and row.other_width}
    timings = benchmark.pedantic(harness.time_run, [run], settings | {"splits": [rows[0].split]}, rounds=1)
    short = []
    for model in timings.models:
        for done in model.passes:
            name = f"{model.title} at {model.target:g}x, batch {done.batch_size}: clock over FLOPs"
            share = figure(name, done.speedup.value / model.speedup_flops, f"±{done.speedup.margin:.1%}")
            if share < (LEAST_WHERE_NARROWED if model.method in narrowed else LEAST_SHARE):
                short.append(name)
    assert (timings.failed, short) == ([], [])
