"""`bench analyze`: the paper's Figures 1 and 2, the margin loss's ablation, and the points of the ELUE score."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from harness.errors import JobFailed, unknown, verdict
from harness.sweep.config import Config
from harness.sweep.executors.leader import execute, jobs_of, leading
from harness.sweep.ledger import Ledger
from harness.sweep.overwrites import check_files, columns_to_draw
from harness.sweep.plan import Entry, Plan, entry_of, plan
from harness.sweep.provenance import results_of
from harness.sweep.run import prepare
from harness.sweep.scores import Point, score_entry
from reports import metrics
from reports.analyses import auroc, calibration_error, difficulty_inversion_score
from reports.analysis_records import FAMILIES, WITH_MARGIN, WITHOUT_MARGIN, Analysis, Probe
from reports.errors import DiskFull, InputError
from reports.folder import ANALYSIS_FIGURES, ANALYSIS_FILES, figure_files, read_analysis, write_analysis
from reports.privacy import publishable
from reports.published import FIGURE2_DEPTHS
from reports.records import Row
from reports.vectors import pack

Probes = list[tuple[str, int, Entry, int]]
"""A family's name, a depth, the entry that trains it, and the stage to read."""


def analysis_folder(config: Config) -> Path:
    """Where `analyze` writes by default."""
    return config.run_folder / "analysis"


def analyze(config: Config, depths: Sequence[int] = (), *, out: Path | str | None = None) -> Analysis:
    """Do what `bench analyze` does. It shares the store with `run`, and trains only what that has not.

    Args:
        config: Its methods and targets give the ELUE score's points. CascadeBERT is always among them.
        depths: Of Figures 1 and 2. By default the paper's: 2, 4, 6 and 8.
        out: The folder to write. By default, `analysis` in the configuration's run folder.

    Raises:
        InputError: Before any training, for a regression task, a depth that the backbone lacks, or as `run` does.
        JobFailed: If a model fails that the folder's analysis of the same settings has figures of. That one stays.
    """
    config.require_counted_match("analyze")
    folder = Path(out or analysis_folder(config))
    config = config.in_one_process("analyze").model_copy(update={"out": config.run_folder})
    config = config.model_copy(update={"methods": tuple(dict.fromkeys([*config.methods, "cascadebert"]))})
    work = plan(config)
    if (folder / "results.json").exists():
        raise InputError(f"{folder} holds a run. Give another --out.")
    probes = [probe for entries in work.entries.values() for probe in _by_depth(entries[0], depths)]
    cascades = [entry for entries in work.entries.values() for entry in entries if entry.method.name == "cascadebert"]
    ablated = [entry_of(e.experiment, e.method.model_copy(update={"margin_weight": 0.0}), e.target) for e in cascades]
    left_out = [
        f"{entry.experiment.data.task.title}: cascadebert.margin_weight is 0, so there is no ablation."
        for entry in cascades
        if not entry.method.model_dump()["margin_weight"]
    ]
    for family, entries in ((WITH_MARGIN, cascades), (WITHOUT_MARGIN, ablated)):
        probes += [(family, 0, entry, 0) for entry in entries if entry.target == config.speedups[0]]
    extra = [*(entry for _, _, entry, _ in probes), *ablated]
    whole = replace(work, entries={f: es + [e for e in extra if e.experiment is f] for f, es in work.entries.items()})
    check_files(whole, folder, [*ANALYSIS_FILES, *figure_files(columns_to_draw(work), ANALYSIS_FIGURES)])
    prepare(whole, folder)
    trainings = [job for job in jobs_of(whole) if job.kind == "train"]
    with leading(ledger := Ledger.of(work.store, folder)):
        ledger = execute(whole, ledger, folder, trainings)
        failures = ledger.failures(ledger.jobs)
        ledger.mark("finished")

    def rows(entries: Sequence[Entry]) -> list[Row]:
        scored = (result for entry in entries for result in score_entry(whole, entry, failures))
        return [result.row if isinstance(result, Point) else result for result in scored]

    measured: list[Probe] = []
    failed = []
    for family, depth, entry, stage in probes:
        try:
            entry.raise_problem(failures)
            measured += _measure(whole, family, entry, stage)
        except DiskFull:
            raise
        except Exception as error:  # one model's fault must not cost the others' results
            status, reason = verdict(error)
            name = family + f" at {depth} layers" * bool(depth)
            left_out.append(f"{entry.experiment.data.task.title}: {name} is left out ({status}: {reason}).")
            failed += [name] * (status == "failed")
    hardware = {task: [work.device.hardware] for task in config.tasks}
    results = results_of(
        config, list(work.entries), rows([e for es in work.entries.values() for e in es]), [], hardware
    )
    failed += [row.method for row in results.failed]
    analysis = Analysis(
        results=results, probes=measured, ablated=rows(ablated), left_out=list(dict.fromkeys(left_out)), failed=failed
    )
    analysis = publishable(analysis)
    _check_nothing_lost(folder, analysis)
    write_analysis(folder, analysis)
    return analysis


def _check_nothing_lost(folder: Path, analysis: Analysis) -> None:
    try:
        earlier = read_analysis(folder)
    except InputError:  # there may be none, or a damaged one
        return
    lost = [name for name in dict.fromkeys(analysis.failed) if name not in earlier.failed]
    if lost and earlier.results.config == analysis.results.config:
        reasons = [*analysis.left_out, *(f"{row.title}: {row.reason}" for row in analysis.results.failed)]
        raise JobFailed(f"{', '.join(lost)}. {folder} keeps its earlier analysis. {' '.join(dict.fromkeys(reasons))}")


def _by_depth(baseline: Entry, asked: Sequence[int]) -> Probes:
    experiment, setup = baseline.experiment, baseline.experiment.setup
    full = setup.backbone.shape.depth
    if setup.task.regression:
        raise InputError(f"The analyses are of confidence, which the regression {setup.task.title} has none of.")
    probes: Probes = []
    for depth in sorted(set(asked)) or [depth for depth in FIGURE2_DEPTHS if depth < full]:
        if not 1 <= depth < full:
            raise unknown("depth", str(depth), map(str, range(1, full)))
        for family, name in FAMILIES.items():
            if name == "deebert":
                probes.append((family, depth, entry_of(experiment, setup.method(name), full / depth), depth - 1))
            else:
                method = setup.method(name).model_copy(update={"depth": depth})
                probes.append((family, depth, entry_of(experiment, method, full / depth), 0))
    return probes


def _measure(work: Plan, family: str, entry: Entry, stage: int) -> Iterator[Probe]:
    """One stage of a model, made to answer every example."""
    data = entry.experiment.data
    for name, split in data.scored.items():
        evaluation = work.evaluation(entry, name)
        trace = evaluation.trace()
        logits = trace.logits[stage]
        predicted, confidence = metrics.predictions(logits), np.exp(logits.max(-1) - np.logaddexp.reduce(logits, -1))
        hard = predicted != split.labels
        ranking = {"dis": difficulty_inversion_score(confidence, hard), "auroc": auroc(confidence, hard)}
        yield Probe(
            task=data.task.name,
            split=name,
            seed=entry.experiment.seed,
            family=family,
            depth=int(trace.layers[stage, 0]),
            checkpoint=next((model.name for model in evaluation.node.checkpoints.values()), ""),
            mean_flops=float(trace.flops[stage].mean()),
            score=metrics.score(data.task.metric, split.labels, predicted),
            predictions=pack(predicted),
            calibration_error=100 * calibration_error(confidence, hard),
            **{measure: None if np.isnan(value) else 100 * value for measure, value in ranking.items()},
        )
