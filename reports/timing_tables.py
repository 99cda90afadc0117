"""The tables of `bench time`: speed-ups, single requests, batches and sizes, and the server."""

import math
from collections.abc import Callable
from itertools import groupby

from reports.markup import ABSENT, Group, Table, figure, times
from reports.notes import UNLEVEL, noise_note, path_notes, runtime_notes
from reports.records import CONTROL, Ratio, at_target, target_label
from reports.timings import TOLERANCE, Latency, Pass, TimedModel, Timings

UNSETTLED_MARK = "?"
LATENCY_HEADER = ["Mean", "p50", "p90", "p99"]
ENERGY_NOTE = (
    "Energy is the whole GPU's, from its driver's counter, with what it draws when idle and without the host's. It is "
    "from one stretch of each model by itself, and has no interval."
)
TRIAL_LIMITS = 10
"""How many times the limit on p99 a trial should last, for its queue to reach a steady state."""


def timing_tables(timings: Timings) -> list[Table]:
    settings, timed = timings.settings, [model for model in timings.models if not model.reason]
    batched = [f"Batch {size}" for size in settings["batch_sizes"][1:]]

    def table(caption: str, header: list[str], cells: Callable[[TimedModel], list[str]], notes: list[str]) -> Table:
        groups = [
            Group.plain(heading, ((m.title, target_label(m.method, m.target), *cells(m)) for m in models))
            for heading, models in groupby(timed, lambda model: _heading(model, timings))
        ]
        label = "Synthetic: random weights and texts. " if timings.synthetic else ""
        return Table(label + caption, ["Method", "Target", *header], groups, [*notes, *footing_notes(timings)])

    tables = [
        table(
            "Speed-up over the baseline, counted and on the clock [95% interval]",
            ["Layers", "FLOPs", "Batch 1", *batched],
            lambda m: [
                times(m.speedup_layers or 0),
                times(m.speedup_flops or 0),
                *(_ratio(p.speedup) for p in m.passes),
            ],
            _speedup_notes(timings, timed),
        ),
        table(
            "Single stream: milliseconds per request",
            [*LATENCY_HEADER, "Tokenising"],
            lambda m: [*_latency(m.latency), figure(m.passes[0].tokenising_ms)],
            ["Percentiles are over all requests of all rounds. Tokenising is a mean, and no other figure includes it."],
        ),
        table(
            "Offline: examples per second; and size",
            [*batched, "Parameters, M", "Disk, MB", "Peak memory, MB"],
            lambda m: [
                *(figure(done.throughput_per_s) for done in m.passes[1:]),
                *(_millions(count) for count in (m.parameters, m.disk_bytes, m.peak_memory_bytes)),
            ],
            [
                "Batches are sorted by length and hold about equal numbers of tokens; their size is a mean. Weights "
                "are stored in fp32. Memory is that of the model and one largest batch through all its stages."
            ],
        ),
    ]
    if any(done.joules_per_1000 for model in timed for done in model.passes):
        tables.append(table("Energy: joules for 1,000 texts", ["Batch 1", *batched], joules, [ENERGY_NOTE]))
    if settings["rate"] or settings["p99_ms"]:
        tables.append(table(*_server_table(timings)))
    return tables


def _server_table(timings: Timings) -> tuple[str, list[str], Callable[[TimedModel], list[str]], list[str]]:
    rate, p99_ms, requests = (timings.settings[name] for name in ("rate", "p99_ms", "requests"))

    def cells(model: TimedModel) -> list[str]:
        texts = [figure(model.capacity_per_s or 0)]
        if load := model.server:
            overloaded = load.rate_per_s >= (model.capacity_per_s or 0)
            texts += [*_latency(load.latency), f"{load.mean_batch:.1f}" + " overloaded" * overloaded]
        if (highest := model.highest_rate_per_s) is not None:
            texts.append(figure(highest) if highest else "none")
        return texts

    caption = f"Server: milliseconds from arrival to answer at {rate:g} requests per second" if rate else "Server"
    header = ["Capacity, /s", *([*LATENCY_HEADER, "Mean batch"] if rate else [])]
    header += [f"Highest rate with p99 within {p99_ms:g} ms"] if p99_ms else []
    notes = [
        f"Each trial is {requests:,} Poisson arrivals into batches of at most {timings.settings['batch_sizes'][-1]}, "
        f"so p99 rests on its {requests // 100 + 1} slowest requests and has no interval. Idle waits are skipped, so "
        "no core goes to sleep. An overloaded model's times would grow for as long as the trial lasts."
    ]
    fastest = max((model.highest_rate_per_s or 0 for model in timings.models), default=0)
    if p99_ms and (needed := math.ceil(TRIAL_LIMITS * fastest * p99_ms / 1000)) > requests:
        notes.append(f"Trials this short can overstate the highest rate: raise --requests to {needed:,}.")
    return caption, header, cells, notes


def _name(model: TimedModel, timings: Timings) -> str:
    return f"{at_target(model.title, model.method, model.target)} ({_heading(model, timings) or 'synthetic'})"


def _heading(model: TimedModel, timings: Timings) -> str:
    course = "" if timings.synthetic else f"{model.task} {model.split}, seed {model.seed}"
    return course + f", heat {model.heat + 1}" * bool(model.heat)


def footing_notes(timings: Timings) -> list[str]:
    versions = ", ".join(f"{name} {version}" for name, version in timings.provenance.versions.items())
    runtime, precision = timings.settings["runtime"], timings.settings["precision"]
    hardware = " with ".join(dict.fromkeys([timings.hardware, timings.host]))
    paths = path_notes([(_name(model, timings), model) for model in timings.models])
    return [f"The {runtime} runtime in {precision} on {hardware}; {versions}.", *paths]


def _has_long_texts(done: Pass) -> bool:
    """Short ones never make more batches than their number needs."""
    examples = sum(map(len, done.ids))
    return len(done.ids) > math.ceil(examples / done.batch_size)


def _speedup_notes(timings: Timings, timed: list[TimedModel]) -> list[str]:
    notes = [f"{_name(model, timings)} failed: {model.reason}" for model in timings.failed]
    if not (passes := [done for model in timed for done in model.passes]):
        return notes
    examples, rounds = _span([len(model.passes[0].ids) for model in timed]), _span([len(p.seconds) for p in passes])
    notes.append(f"Totals over the same {examples} examples, in {rounds} rounds of turns with the baseline.")
    notes.append(noise_note(max(done.noise for done in passes)))
    if any(done.speedup.margin > TOLERANCE for done in passes):
        notes.append(
            f"{UNSETTLED_MARK} The budget ended before the interval was within {TOLERANCE:.0%}: raise --seconds."
        )
    means = {done.batch_size: sum(map(len, done.ids)) / len(done.ids) for done in passes}
    of_long_texts = {done.batch_size for done in passes if _has_long_texts(done)}
    for size, mean in means.items():
        if mean < 0.9 * size and size in of_long_texts:
            notes.append(f"Long texts are batched by their tokens, so batch {size} averages {mean:.3g}.")
        elif mean < 0.9 * size:
            notes.append(f"With so few examples, batch {size} averages {mean:.3g}: raise --rows.")
    runtime = timings.settings["runtime"]
    notes += runtime_notes(runtime)
    if runtime != "reference" and any(model.opaque for model in timed if model.method == "baseline"):
        notes.append(UNLEVEL.format(runtime))
    if controls := [done.speedup for model in timed if model.method == CONTROL for done in model.passes]:
        held = sum(ratio.low <= 1 <= ratio.high for ratio in controls)
        notes.append(f"A second copy of the baseline tests the clock: {held} of its {len(controls)} intervals hold 1.")
    return notes + [
        f"{_name(model, timings)}: rounding changed {model.disagreements} exits or predictions."
        for model in timed
        if model.disagreements
    ]


def joules(model: TimedModel) -> list[str]:
    return [figure(done.joules_per_1000) if done.joules_per_1000 else ABSENT for done in model.passes]


def _span(counts: list[int]) -> str:
    return " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))


def _ratio(ratio: Ratio) -> str:
    if ratio.low == ratio.high:
        return f"{ratio.value:.2f}x"
    return f"{ratio.value:.2f}x [{ratio.low:.2f}, {ratio.high:.2f}]" + UNSETTLED_MARK * (ratio.margin > TOLERANCE)


def _latency(latency: Latency | None) -> list[str]:
    return [figure(value) for _, value in latency or ()]


def _millions(count: int | None) -> str:
    return ABSENT if count is None else figure(count / 1e6)
