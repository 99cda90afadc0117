"""The models of `bench time --synthetic` at 3x, interleaved with the baseline in transformers, plain and compiled."""

from dataclasses import replace

from harness.clock.measure import time_workload
from harness.clock.output import timings_of
from harness.clock.settings import ClockSettings
from harness.commands.time_synthetic import synthetic_workload
from reports.markup import Group, Table, figure, written
from reports.timing_tables import ENERGY_NOTE, footing_notes, joules

TARGET = 3
CLOCK = {"device": "cuda", "batch_sizes": (32, 128), "rows": 1024, "seconds": 180, "memory": False}
"""The seconds include torch.compile's own."""
PEERS = {"transformers": "transformers, eager", "compiled": "transformers, torch.compile"}
VERDICTS = {True: "passed", False: "FAILED", None: "were not run"}


def timings(scratch):
    clock = ClockSettings(**CLOCK).resolved()
    workload = synthetic_workload(clock, scratch, TARGET)
    peers = [replace(workload.subjects[0], method=name, title=title, runtime=name) for name, title in PEERS.items()]
    workload = replace(workload, subjects=[*workload.subjects, *peers])
    return timings_of(time_workload(workload, clock), clock, synthetic=True)


def markdown(timed, tests_passed):
    models = [model for model in timed.models if not model.reason]
    sizes = timed.settings["batch_sizes"]
    header = ["Model", "FLOPs", "Batch 1, ms", *(f"Batch {size}, texts/s" for size in sizes[1:])]
    header.append(f"Joules for 1,000 texts, at {' / '.join(map(str, sizes))}")
    notes = [
        f"The GPU tests {VERDICTS[tests_passed]}.",
        *(f"{model.title} failed: {model.reason}" for model in timed.failed),
        *(_lead(model) for model in models if model.method in PEERS),
        f"In brackets, the speed-up over the baseline with its 95% interval, on {timed.settings['rows']:,} texts "
        "sorted by length. transformers uses SDPA, without cuDNN's kernel, and is compiled with CUDA graphs.",
        ENERGY_NOTE,
        *footing_notes(timed),
    ]
    caption = "BERT-base's shape with random weights, on random texts of MNLI's lengths"
    return written([Table(caption, header, [Group.plain("", map(_cells, models))], notes)], "markdown")


def _cells(model):
    figures = [model.latency.mean_ms, *(done.throughput_per_s for done in model.passes[1:])]
    clocks = [f"{figure(value)} ({_ratio(done.speedup)})" for value, done in zip(figures, model.passes, strict=True)]
    return [model.title, f"{model.speedup_flops:.2f}x", *clocks, " / ".join(joules(model))]


def _lead(peer):
    leads = (f"{_ratio(done.speedup.inverse)} at batch {done.batch_size}" for done in peer.passes)
    return f"The baseline's speed over that of {peer.title}: {', '.join(leads)}."


def _ratio(ratio):
    return f"{ratio.value:.2f}x" + (f" ±{ratio.margin:.1%}" if ratio.margin else "")
