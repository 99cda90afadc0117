"""The whole of Table 1 at GLUE's full development sizes and five seeds, made up, through `bench report`."""

import sys
from pathlib import Path

import numpy as np
import pytest

import harness
from reports.records import TABLE1
from reports.vectors import pack

SIZES = {"mnli": {"matched": 9815, "mismatched": 9832}} | {
    task: {"dev": size} for task, size in {"mrpc": 408, "qnli": 5463, "qqp": 40430, "rte": 277, "sst2": 872}.items()
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A published run's rows and curves of Table 1's methods, copied to every task and seed with random answers."""
    real, draw = harness.read_results(Path(__file__).parents[2] / "docs/results/sst2"), np.random.default_rng(0)
    tasks, rows, curves, model = {}, [], [], real.tasks["sst2"]
    for task, sizes in SIZES.items():
        gold, counts = {split: draw.integers(2, size=size) for split, size in sizes.items()}, {"train": 4000} | sizes
        known = {"title": harness.TASKS[task].title, "metric": harness.TASKS[task].metric, "rows_available": counts}
        known |= {"gold": {split: pack(labels) for split, labels in gold.items()}}
        tasks[task] = model.model_copy(
            update=known | {"conditions": model.conditions.model_copy(update={"rows": counts})}
        )
        for place in ({"task": task, "split": split, "seed": seed} for split in sizes for seed in range(5)):
            labels = gold[place["split"]]
            curves += [curve.model_copy(update=place) for curve in real.curves if curve.method in TABLE1]
            for row in (row for row in real.rows if row.method in TABLE1):
                wrong = draw.random(len(labels)) < 0.2
                made = {"score": 100 - 100 * wrong.mean(), "predictions": pack(labels ^ wrong)} if row.score else {}
                rows.append(row.model_copy(update=place | made | {"n_eval": len(labels)}))
    file = tmp_path_factory.mktemp("glue") / "results.json"
    file.write_text(real.model_copy(update={"tasks": tasks, "rows": rows, "curves": curves}).model_dump_json())
    return file


@pytest.mark.parametrize("everything", [False, True], ids=["tables", "every format and figure"])
def test_a_minute_and_2_gb(benchmark, figure, peak_gb, run, tmp_path, everything, request):
    words = [Path(sys.executable).with_name("bench"), "report", run, *["--out", tmp_path] * everything]
    peak = benchmark.pedantic(peak_gb, words, rounds=1)
    assert figure(f"{request.node.callspec.id}: seconds", benchmark.stats["mean"]) < 60
    assert figure(f"{request.node.callspec.id}: GB", peak) < 2
