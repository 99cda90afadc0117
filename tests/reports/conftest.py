import numpy as np
import pytest

from reports.records import Conditions, Provenance, Results, Row, TaskRecord
from reports.vectors import pack

KINDS = {"baseline": "baseline", "deebert": "dynamic", "pabee": "dynamic", "cascadebert": "dynamic"}


@pytest.fixture
def row():
    """A made-up row that has met its target on every count. It is `right` about those examples, or the last ones."""

    def make(method, target, score, task="rte", split="dev", right=None, **values):
        right = np.arange(277, 0, -1) <= 2.77 * (score or 0) if right is None else right
        figures = {"status": "ok", "score": score, "train_seconds": 1200 / target, "model_key": method, "n_timed": 128}
        figures |= {f"speedup_{name}": target for name in ("layers", "flops", "latency", "throughput")}
        figures |= {"mean_layers": 12 / target, "mean_flops": 6e9 / target, "size_bytes": round(4.4e8 / target)}
        figures |= {"latency_ms": 90 / target, "throughput_per_s": 15 * target}
        figures |= {"latency_p99_ms": 200 / target, "clock_noise": 0.02, "predictions": pack(right)}
        figures |= {"exit_counts": [len(right) - 77, 77] if KINDS.get(method) == "dynamic" else [len(right)]}
        for name, margin in (("latency", 1.01), ("throughput", 1.025)) if method != "baseline" else ():
            figures |= {f"speedup_{name}_low": target / margin, f"speedup_{name}_high": target * margin}
        known = {"task": task, "split": split, "method": method, "title": method.upper(), "target": target, "seed": 0}
        known |= {"match": "layers", "metric": "accuracy", "n_eval": len(right), "options": {"epochs": 1}}
        known |= {"checkpoints": {}}
        return Row(kind=KINDS.get(method, "static"), **known | (figures if score is not None else {}) | values)

    return make


@pytest.fixture
def results():
    """A made-up run of some rows, with `conditions` changed. Every gold label is 1."""

    def make(*rows, **conditions):
        def record(task):
            scored = {row.split: row.n_eval for row in rows if row.task == task}
            sizes = {"train": 2000} | scored
            usual = {"preset": "laptop", "backbone_revision": "abc", "rows": sizes, "data": {"train": "123"}}
            usual |= {"max_length": 128, "match": "layers", "calibrate": "scored", "precision": "fp32"}
            usual |= {"runtime": "packed", "batch_size": 32, "hardware": "A CPU"}
            return TaskRecord(
                title=task.upper(),
                metric="accuracy",
                labels=("no", "yes"),
                note="",
                source="made up",
                rows_available=sizes,
                recipe_source="the preset's",
                changed_options=[],
                backbone="google-bert/bert-base-uncased",
                gold={split: pack(np.ones(size)) for split, size in scored.items()},
                conditions=Conditions(**usual | conditions),
            )

        provenance = Provenance(created="2026-01-01", system="Linux", versions={})
        return Results(
            config={},
            provenance=provenance,
            tasks={task: record(task) for task in dict.fromkeys(r.task for r in rows)},
            rows=list(rows),
        )

    return make
