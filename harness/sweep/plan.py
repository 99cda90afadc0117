"""From a configuration to the work that it asks for. All bad input is found here, before any training."""

import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np
import torch

from harness.device import Device
from harness.errors import Declined
from harness.models.checkpoint import Checkpoint
from harness.models.labels import given_outputs
from harness.models.tokens import Tokenizer
from harness.runtime.exits import ExitRule
from harness.store import Store
from harness.sweep import dry_run
from harness.sweep.budget import within_budget
from harness.sweep.checkpoints import Checkpoints
from harness.sweep.config import PAPERS_LENGTH, Config
from harness.sweep.evaluation import StoredEvaluation
from harness.sweep.graph import Experiment, Node
from harness.sweep.language import fits_english
from harness.sweep.ledger import Ledger, SweepRecord
from harness.sweep.lengths import main_reading, other_readings
from harness.sweep.runtimes import runtime_for
from harness.sweep.stopwatch import Stopwatch
from harness.tasks.catalog import TaskData, load_task, sample
from harness.tasks.task import Inputs, Split
from harness.tasks.typos import with_typos
from harness.training.method import Job, Method, Setup
from reports.errors import InputError
from reports.records import NO_TARGET, Reading, Scale

log = logging.getLogger(__name__)
QUANTILES = 24


@dataclass(frozen=True, kw_only=True, eq=False)
class Entry:
    """One method at one target in one experiment: a row of the results for each scored split."""

    experiment: Experiment
    method: Method
    target: float
    rule: ExitRule | None = None
    node: Node | None = None
    """None where the method declined or failed to plan; `problem` then says why."""
    problem: Exception | None = None

    def on(self, experiment: Experiment) -> "Entry":
        """At another seed, on which nothing that is planned depends."""
        return replace(self, experiment=experiment, node=self.node and self.node.on(experiment))

    def raise_problem(self, failures: dict[str, Exception]) -> None:
        """Its own, or that of its training."""
        if self.problem:
            raise self.problem
        if self.node and self.node.key in failures:
            raise failures[self.node.key]


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The work of a run."""

    config: Config
    device: Device
    store: Store
    entries: dict[Experiment, list[Entry]]
    """For each task and seed. The baseline's entry comes first."""
    methods_used: frozenset[str]
    """Those whose options were read: the run's own, and all that they ask about."""

    def nodes(self, experiments: Iterable[Experiment] | None = None) -> list[Node]:
        """Every job, or those of some experiments, once, after those that it needs."""
        return [node for experiment in experiments or self.entries for node in self._nodes[experiment]]

    @cached_property
    def _nodes(self) -> dict[Experiment, Iterable[Node]]:
        return {
            experiment: {node.key: node for entry in entries if entry.node for node in entry.node.lineage()}.values()
            for experiment, entries in self.entries.items()
        }

    def _waiting(self) -> list[Node]:
        stored = set(self.store)
        return [node for node in self.nodes() if node.key not in stored]

    def evaluation(self, entry: Entry, split: str) -> StoredEvaluation:
        if entry.node is None:
            raise ValueError(f"{entry.method.name} has no model to evaluate.")
        scored = entry.experiment.data.scored
        return StoredEvaluation(
            node=entry.node.blind,
            rule=entry.rule,
            target=entry.target,
            inputs=scored[split].inputs,
            clean=scored[split.partition("+")[0]].inputs if "+" in split else None,
            config=self.config,
            store=self.store,
        )

    def fetch_weights(self) -> None:
        """Load, once, every checkpoint that a job still to run will need, so that none fails hours from now.

        A given baseline is loaded in any case, as what is stored of it may be from before it was checked.
        """
        given = [experiment.setup.baseline for experiment in self.entries if experiment.setup.given_outputs]
        for checkpoint in dict.fromkeys([*given, *checkpoints_of(self._waiting())]):
            if checkpoint.outputs:
                checkpoint.load_fine_tuned()
            else:
                checkpoint.load(outputs=1)

    def disk_bytes(self) -> int:
        """Roughly what the store has yet to take: the results, and the checkpoints of the jobs that run at once."""
        return dry_run.disk_bytes(self._waiting(), self.config, experiments=len(self.entries))

    def disk_warning(self) -> str:
        return dry_run.disk_warning(self.disk_bytes(), self.store)

    def steps(self) -> list[dry_run.Step]:
        """Trainings, traces and timings, with what is stored already and an estimate of its time."""
        return self._dry_run().steps()

    def seconds_from_scratch(self) -> float:
        """The estimate for an empty store, at this machine's rate as the store first found it: so it never changes."""
        return self._dry_run().seconds_from_scratch()

    def describe(self) -> str:
        """The text of a dry run."""
        problems = [
            (f"{experiment.title}: {entry.method.name} at {entry.target:g}x", entry.problem)
            for experiment, entries in self.entries.items()
            for entry in entries
            if entry.problem
        ]
        return self._dry_run().describe(problems, self.disk_bytes())

    def _dry_run(self) -> dry_run.DryRun:
        evaluations = {}
        for experiment, entries in self.entries.items():
            planned = [entry for entry in entries if entry.node]
            splits = experiment.data.scored
            evaluations[experiment] = [(split, self.evaluation(entry, split)) for entry in planned for split in splits]
        return dry_run.DryRun(
            config=self.config, device=self.device, store=self.store, nodes=self.nodes(), evaluations=evaluations
        )


def plan(config: Config) -> Plan:
    """Read the data and the models' configurations, and lay out the jobs.

    No weights are loaded, unless targets are on the clock: depths then have to be timed. Models from the Hub stay at
    the commits, and with the pooling, with which the run folder's sweep began.

    Raises:
        InputError: For data or a model that can't be had.
    """
    earlier = Ledger.of(Store.open(config.cache_dir), config.run_folder)
    goes_on = earlier.began and config.run_folder.exists()
    config, planner = settled(config, earlier.sweep if goes_on else None)
    work = planner.plan(config)
    for name, experiment in {experiment.data.task.name: experiment for experiment in work.entries}.items():
        data = experiment.data
        if name in config.data:
            counts = (f"{len(data.used[split]):,} of {total:,}" for split, total in data.available.items())
            log.info("%s: %s rows to train on, and %s to score. %s", name, *counts, data.task.note)
        if data.pool:
            log.info("%s: %s", name, data.pool.record)
        baseline = experiment.setup.method("baseline")
        epochs = baseline.epochs_on(len(data.train))
        if epochs > baseline.epochs and not config.baseline:
            log.info("%s: the baseline takes %d epochs, to reach min_updates=%d.", name, epochs, baseline.min_updates)
        _warn_of_cuts(name, main_reading(experiment), data)
        for model, reading in other_readings(experiment).items():
            _warn_of_cuts(f"{name}, for {model}", reading, data)
    if any(experiment.setup.backbone.opaque for experiment in work.entries):
        log.warning("%s is run only whole, so most methods decline. Give their students a --backbone.", config.backbone)
    return work


def settled(config: Config, earlier: SweepRecord | None = None) -> tuple[Config, "Planner"]:
    """With the backbone and the runtime chosen and the budget applied, in the same run folder; and a planner for it.

    Workers and records get these settings, so they decide nothing again.
    """
    planner = Planner(config, earlier)
    chosen = {"backbone": _backbone_for_texts(config, planner), "multilingual_backbone": "", "out": config.run_folder}
    config = config.model_copy(update=chosen)
    if config.runtime == "auto":
        runtime = runtime_for(config, planner.device, planner.models(config), earlier)
        config = config.model_copy(update={"runtime": runtime})
    if not config.budget:
        return config, planner

    def estimate(cut: Config) -> float:
        rows = cache(lambda name: _sampled(planner.task(name), cut))
        return Planner(cut, earlier, tasks=rows).plan(cut).seconds_from_scratch()

    cut = within_budget(config, map(planner.task, config.tasks), estimate)
    log.info("Cut %s.", cut.budget_cuts or "nothing, as the run fits its budget")
    same_rows = (cut.max_train, cut.max_eval) == (config.max_train, config.max_eval)
    return cut, Planner(cut, earlier, tasks=planner.task if same_rows else None)


def _backbone_for_texts(config: Config, planner: "Planner") -> str:
    """The multilingual one if any task needs it."""
    if not config.multilingual_backbone:
        return config.backbone

    def tokenizer(name: str) -> Tokenizer:
        return planner.checkpoints.find(name, False, PAPERS_LENGTH, or_less=True).tokenizer

    english, multilingual = tokenizer(config.backbone), partial(tokenizer, config.multilingual_backbone)
    verdicts = [(*fits_english(planner.task(task).train, english, multilingual), task) for task in config.tasks]
    fits, reason, task = min(verdicts)
    backbone = config.backbone if fits else config.multilingual_backbone
    log.info("The backbone is %s: in %s, %s. --backbone names another.", backbone, task, reason)
    return backbone


def _sampled(data: TaskData, config: Config) -> TaskData:
    """As many rows as the settings would read, for an estimate."""

    def limited(split: Split, rows: int | None) -> Split:
        return sample(split, rows) if rows and rows < len(split) else split

    scored = {name: limited(split, config.max_eval) for name, split in data.scored.items()}
    return replace(data, train=limited(data.train, config.train_rows(data.task.name)), scored=scored)


def _warn_of_cuts(title: str, reading: Reading, data: TaskData) -> None:
    if any(reading.rows_cut.values()):
        counts = (f"{count:,} of {len(data.used[split]):,} {split}" for split, count in reading.rows_cut.items())
        log.warning("%s: %s rows are cut at %d tokens (--max-length).", title, ", ".join(counts), reading.max_length)


class Planner:
    """Reads each task and checkpoint once, for plans that differ from a configuration only in what they ask for.

    The models of an `earlier` sweep are taken as it took them. A task that is named in `recorded` gets the rows with
    those fingerprints. `tasks` gives rows that are read already.
    """

    def __init__(
        self,
        config: Config,
        earlier: SweepRecord | None = None,
        recorded: Mapping[str, Mapping[str, str]] | None = None,
        tasks: Callable[[str], TaskData] | None = None,
    ) -> None:
        self.device = Device(torch.device(config.devices[0]), config.precision)
        self.checkpoints = Checkpoints(config, earlier)
        self.recorded = recorded or {}
        self.task = tasks or cache(partial(self._task, config))

    def _task(self, config: Config, name: str) -> TaskData:
        rows, given = (config.train_rows(name), config.max_eval), bool(config.baseline)
        own, recorded = config.data.get(name), self.recorded.get(name)
        data = load_task(name, config.data_dir, *rows, own=own, unseen_only=given, recorded=recorded)
        return with_typos(data) if config.perturb else data

    def _setup(self, config: Config, task: str, methods_used: set[str]) -> Setup:
        """Each method that it is asked for joins `methods_used`."""

        def method(name: str) -> Method:
            methods_used.add(name)
            return config.method(name, task, several_labels=several_labels)

        data = self.task(task)
        several_labels = data.task.several_labels  # `method` must not hold on to the scored rows
        checkpoint = self.checkpoints.for_task(data)
        baseline = checkpoint(config.baseline or config.backbone, fine_tuned=bool(config.baseline))
        backbone = baseline if config.backbone == baseline.name else checkpoint(config.backbone)
        matched = data.holdout if config.calibrate == "holdout" else data.scored[data.task.splits[0]]
        setup = Setup(
            task=data.task,
            train_rows=len(data.train),
            unlabelled_rows=len(data.unlabelled or ()),
            target_lengths=partial(_length_quantiles, baseline.tokenizer, matched.inputs),
            backbone=backbone,
            baseline=baseline,
            checkpoint=checkpoint,
            method=cache(method),
            given_outputs=given_outputs(baseline, data.task, config.label_map) if config.baseline else (),
            device=self.device.where.type,
            match=config.match,
        )
        if not config.on_the_clock:
            return setup
        return replace(setup, clock=Stopwatch(baseline, backbone, matched.inputs, self.device, config).of_shape)

    def models(self, config: Config) -> list[Checkpoint]:
        """The pre-trained ones that its jobs start from, the baseline's first. Nothing is timed to find them."""
        counted = {"match": "flops"} if config.on_the_clock else {}
        return checkpoints_of(self.plan(config.model_copy(update={"seeds": config.seeds[:1]} | counted)).nodes())

    def plan(self, config: Config) -> Plan:
        entries = {}
        methods_used: set[str] = set()
        for task in config.tasks:
            data, setup = self.task(task), self._setup(config, task, methods_used)
            # GLUE's one regression keeps its units, which the papers' recipes are for.
            scale = Scale.of(data.train.labels) if data.task.regression and task in config.data else None
            shared = partial(Experiment, setup=setup, data=data, device=self.device, scale=scale)
            first, *others = (shared(seed=seed, checkpoint_seconds=config.checkpoint_seconds) for seed in config.seeds)
            entries[first] = [
                entry_of(first, setup.method(name), target)
                for name in config.methods
                for target in (
                    (NO_TARGET,) if name == "baseline" or setup.method(name).fixed_speed else config.speedups
                )
            ]
            entries |= {experiment: [entry.on(experiment) for entry in entries[first]] for experiment in others}
        store = Store.open(config.cache_dir)
        return Plan(
            config=config, device=self.device, store=store, entries=entries, methods_used=frozenset(methods_used)
        )


def _length_quantiles(tokenizer: Tokenizer, inputs: Inputs) -> list[int]:
    shares = (np.arange(QUANTILES) + 0.5) / QUANTILES
    return np.quantile(tokenizer.encode(inputs).lengths, shares, method="nearest").tolist()


def checkpoints_of(nodes: Iterable[Node]) -> list[Checkpoint]:
    used = (model for node in nodes for model in node.pretrained)
    return list(dict.fromkeys(used))


def entry_of(experiment: Experiment, method: Method, target: float) -> Entry:
    entry, setup = partial(Entry, experiment=experiment, target=target), experiment.setup
    try:
        if setup.task.regression and not method.regression:
            raise Declined("it has no form for regression")
        if setup.task.several_labels:
            _require_several_labels(method)
        variant = method.for_target(setup, target)
        rule, node = variant.exit_rule(setup), Node.of(variant, experiment)
        if setup.task.several_labels:
            for needed in node.lineage():
                _require_several_labels(needed.job)
        return entry(method=variant, rule=rule, node=node)
    except InputError:
        raise
    except RecursionError:
        raise InputError(f"The method {method.name!r} needs itself. Check the methods that its options name.") from None
    except Exception as problem:  # one method's fault must not cost the others' results
        return entry(method=method, problem=problem)


def _require_several_labels(job: Job) -> None:
    if isinstance(job, Method) and not job.several_labels:
        raise Declined(f"{job.name} doesn't declare that it can give a text several labels")
