"""`bench analyze`: the paper's Figures 1 and 2, the margin loss's ablation, and the points of the ELUE score."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from harness.errors import JobFailed, unknown, verdict
from harness.sweep.config import Config
from harness.sweep.executors.leader import execute, jobs_of, leading
from harness.sweep.graph import Experiment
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


class PlannedProbe(NamedTuple):
    """A classifier to measure: one stage of the model that an entry trains."""

    family: str
    depth: int
    """0 for a cascade's first model, whose depth is its own."""
    entry: Entry
    stage: int

    @property
    def name(self) -> str:
        return f"{self.family} at {self.depth} layers" if self.depth else self.family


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
        InputError: Before any training, for a regression task, a depth that the backbone lacks, a baseline that is
            not the backbone, or as `run` does.
        JobFailed: If a model fails that the folder's analysis of the same settings has figures of. That one stays.
    """
    config.require_counted_match("analyze")
    if config.baseline and config.backbone != config.baseline:
        raise InputError(
            "`bench analyze` compares classifiers of equal depth that are cut from one model. Here DeeBERT's would be "
            "cut from the baseline, and BERT-nL from the backbone. Leave out --backbone, or --baseline."
        )
    folder = Path(out or analysis_folder(config))
    config = config.in_one_process("analyze").model_copy(update={"out": config.run_folder})
    config = config.model_copy(update={"methods": tuple(dict.fromkeys([*config.methods, "cascadebert"]))})
    work = _with_whole_margin(plan(config))
    config = work.config
    if (folder / "results.json").exists():
        raise InputError(f"{folder} holds a run. Give another --out.")
    entries = list(chain.from_iterable(work.entries.values()))
    cascades = [entry for entry in entries if entry.method.name == "cascadebert"]
    ablated = [_without_margin(entry) for entry in cascades]
    probes = [probe for experiment in work.entries for probe in _by_depth(experiment, depths)]
    for family, variants in ((WITH_MARGIN, cascades), (WITHOUT_MARGIN, ablated)):
        probes += [PlannedProbe(family, 0, entry, 0) for entry in variants if entry.target == config.speedups[0]]
    whole = _with_entries(work, [probe.entry for probe in probes] + ablated)
    check_files(whole, folder, [*ANALYSIS_FILES, *figure_files(columns_to_draw(work), ANALYSIS_FIGURES)])
    prepare(whole, folder)
    failures = _train(whole, folder)

    left_out = [
        f"{entry.experiment.data.task.title}: cascadebert.margin_weight is 0, so there is no ablation."
        for entry in cascades
        if not entry.method.model_dump()["margin_weight"]
    ]
    measured: list[Probe] = []
    failed = []
    for probe in probes:
        try:
            probe.entry.raise_problem(failures)
            measured += _measure(whole, probe)
        except DiskFull:
            raise
        except Exception as error:  # one model's fault must not cost the others' results
            status, reason = verdict(error)
            task = probe.entry.experiment.data.task
            left_out.append(f"{task.title}: {probe.name} is left out ({status}: {reason}).")
            if status == "failed":
                failed.append(probe.name)
    hardware = {task: [work.device.hardware] for task in config.tasks}
    results = results_of(config, list(work.entries), _rows(whole, entries, failures), [], hardware)
    analysis = Analysis(
        results=results,
        probes=measured,
        ablated=_rows(whole, ablated, failures),
        left_out=list(dict.fromkeys(left_out)),
        failed=failed + [row.method for row in results.failed],
    )
    analysis = publishable(analysis)
    _check_nothing_lost(folder, analysis)
    write_analysis(folder, analysis)
    return analysis


def _with_whole_margin(work: Plan) -> Plan:
    """The holdout might choose to do without the margin loss, which would leave nothing to ablate."""

    def fixed(entry: Entry) -> Entry:
        if entry.method.name != "cascadebert":
            return entry
        return entry_of(entry.experiment, entry.method.model_copy(update={"margin_trials": (1.0,)}), entry.target)

    return replace(
        work, entries={experiment: list(map(fixed, entries)) for experiment, entries in work.entries.items()}
    )


def _without_margin(cascade: Entry) -> Entry:
    return entry_of(cascade.experiment, cascade.method.model_copy(update={"margin_weight": 0.0}), cascade.target)


def _with_entries(work: Plan, more: Sequence[Entry]) -> Plan:
    entries = {experiment: list(planned) for experiment, planned in work.entries.items()}
    for entry in more:
        entries[entry.experiment].append(entry)
    return replace(work, entries=entries)


def _train(work: Plan, folder: Path) -> dict[str, Exception]:
    """Gives the failures, by their job's key."""
    trainings = [job for job in jobs_of(work) if job.kind == "train"]
    ledger = Ledger.of(work.store, folder)
    with leading(ledger):
        ledger = execute(work, ledger, folder, trainings)
        failures = ledger.failures(ledger.jobs)
        ledger.mark("finished")
    return failures


def _rows(work: Plan, entries: Sequence[Entry], failures: dict[str, Exception]) -> list[Row]:
    scored = (result for entry in entries for result in score_entry(work, entry, failures))
    return [result.row if isinstance(result, Point) else result for result in scored]


def _check_nothing_lost(folder: Path, analysis: Analysis) -> None:
    try:
        earlier = read_analysis(folder)
    except InputError:  # there may be none, or a damaged one
        return
    lost = [name for name in dict.fromkeys(analysis.failed) if name not in earlier.failed]
    if lost and earlier.results.config == analysis.results.config:
        reasons = [*analysis.left_out, *(f"{row.title}: {row.reason}" for row in analysis.results.failed)]
        raise JobFailed(f"{', '.join(lost)}. {folder} keeps its earlier analysis. {' '.join(dict.fromkeys(reasons))}")


def _by_depth(experiment: Experiment, asked: Sequence[int]) -> Iterator[PlannedProbe]:
    setup = experiment.setup
    full = setup.backbone.shape.depth
    if setup.task.regression:
        raise InputError(f"The analyses are of confidence, which the regression {setup.task.title} has none of.")
    depths = sorted(set(asked)) or [depth for depth in FIGURE2_DEPTHS if depth < full]
    for depth in depths:
        if not 1 <= depth < full:
            raise unknown("depth", str(depth), map(str, range(1, full)))
        for family, name in FAMILIES.items():
            if name == "deebert":  # one model has an exit at every depth
                method, stage = setup.method(name), depth - 1
            else:
                complete = {"cuts": False} if name == "bert-small" else {}
                method, stage = setup.method(name).model_copy(update={"depth": depth} | complete), 0
            yield PlannedProbe(family, depth, entry_of(experiment, method, full / depth), stage)


def _measure(work: Plan, probe: PlannedProbe) -> Iterator[Probe]:
    """One stage of a model, made to answer every example."""
    entry, stage = probe.entry, probe.stage
    data = entry.experiment.data
    for name, split in data.scored.items():
        evaluation = work.evaluation(entry, name)
        trace = evaluation.trace()
        logits = trace.logits[stage]
        predicted = trace.kind.predictions(logits)
        confidence = trace.kind.confidence(logits)
        hard = trace.kind.differ(predicted, split.labels)
        yield Probe(
            task=data.task.name,
            split=name,
            seed=entry.experiment.seed,
            family=probe.family,
            depth=int(trace.layers[stage, 0]),
            checkpoint=next((model.name for model in evaluation.node.checkpoints.values()), ""),
            mean_flops=float(trace.flops[stage].mean()),
            score=metrics.score(data.task.metric, split.labels, predicted),
            predictions=pack(predicted),
            calibration_error=100 * calibration_error(trace.kind.probability(logits), hard),
            dis=_percent(difficulty_inversion_score(confidence, hard)),
            auroc=_percent(auroc(confidence, hard)),
        )


def _percent(share: float) -> float | None:
    """None for a ranking that is undefined, as where no example is hard."""
    return None if np.isnan(share) else 100 * share
