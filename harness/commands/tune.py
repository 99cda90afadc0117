"""`bench tune`: the same number of trials for every method, judged on the holdout alone."""

import logging
import re
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import optuna

from harness.digest import digest
from harness.errors import Declined, describe
from harness.options import SearchSpace, Span
from harness.sweep.config import Config
from harness.sweep.config_layers import read_settings
from harness.sweep.evaluation import baseline_costs
from harness.sweep.overwrites import inputs_of
from harness.sweep.plan import Entry, Plan, Planner, settled
from harness.sweep.run import prepare
from harness.sweep.scores import curve_of
from reports import metrics
from reports.errors import DiskFull, InputError
from reports.files import write_file
from reports.markup import Group, Table, shown, written
from reports.ownership import check_own
from reports.page import settings_text

log = logging.getLogger(__name__)
HEADER = "# Written by `bench tune`. Run it with `bench run --config`.\n"
FORM = re.escape(HEADER.strip().encode())
MAX_TRIALS, RANDOM_TRIALS = 1000, 5
Values = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Search:
    """One method's trials on one task. The first is its options as they were given."""

    task: str
    method: str
    options: list[Values]
    scores: list[float | None]
    """On the holdout; None for a trial that failed."""

    @property
    def best(self) -> int | None:
        """The earliest of the best trials."""
        done = {number: score for number, score in enumerate(self.scores) if score is not None}
        return max(done, key=done.__getitem__, default=None)


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """What `bench tune` found."""

    config: Config
    """With the best options and the budget, ready for `run`."""
    searches: list[Search]

    @property
    def failed(self) -> list[Search]:
        return [search for search in self.searches if search.best is None]

    def describe(self) -> str:
        lines = []
        for search in self.searches:
            best, failures = search.best or 0, search.scores.count(None)
            found = ", ".join(f"{name}={value}" for name, value in search.options[best].items()) or "as given"
            scores = (shown(search.scores[number], ".1f") for number in (0, best))
            lines.append([search.task, search.method, str(len(search.scores)), str(failures), *scores, found])
        header = ["Task", "Method", "Trials", "Failed", "As given", "Best", "Best options"]
        note = "The best of several trials flatters. Only `bench run` scores rows that had no part in the choice."
        return written(
            [Table("Holdout score, over targets and seeds", header, [Group.plain("", lines)], [note])], "terminal"
        )


def tune(config: Config, trials: int = 20, out: Path | str = "tuned.toml") -> Tuning:
    """Search each method's `search_space` on each task, and write the settings with the best options to `out`.

    The baseline is first, and the others learn from the best one. Each trial's score is stored and the search is
    seeded, so the same call goes on where it was stopped, and a larger budget goes on from a smaller.

    Raises:
        InputError: Before any training, for anything in the configuration that can't be had.
    """
    config.require_counted_match("tune")
    config = config.in_one_process("tune")
    if config.budget:
        raise InputError("`bench tune` has no `budget` in minutes. Leave that out, and limit --trials.")
    file, (config, planner) = Path(out), settled(config)
    if not 1 <= trials <= MAX_TRIALS:
        raise InputError(f"Bad value {trials} for --trials: give 1 to {MAX_TRIALS}.")
    _check_replaceable(file, config)
    prepare(planner.plan(config), file.parent)
    searches = []
    for task in config.tasks:
        for name in config.methods:
            search = _search(planner, config, task, name, trials)
            if search is None:
                continue
            searches.append(search)
            if search.best is not None:
                config = _with_options(config, task, name, search.options[search.best])
                config = _with_trials_spent(config, task, name, trials)
    paths = {"data_dir": config.data_dir, "cache_dir": config.cache_dir}
    folders = {key: str(path.resolve()) for key, path in paths.items() if path}
    check_own([file], form=FORM)  # hours have passed
    write_file(file, HEADER + settings_text(config.public() | folders | {"check": config.check}))
    return Tuning(config=config, searches=searches)


def _check_replaceable(file: Path, config: Config) -> None:
    check_own([file], inputs_of(config), form=FORM)
    if not file.exists():
        return
    for task, spent in read_settings(file).get("tuning", {}).items():
        kept = list(config.tuning.get(task, {}))
        if task in config.tasks:
            kept += config.methods
        if lost := [name for name in spent if name not in kept]:
            raise InputError(f"{file} has {lost[0]} tuned on {task}. Add to it with --config, or give another --out.")


def _with_options(config: Config, task: str, name: str, options: Values) -> Config:
    by_method = config.task_options.get(task, {})
    by_method = by_method | {name: by_method.get(name, {}) | options}
    return config.model_copy(update={"task_options": config.task_options | {task: by_method}})


def _with_trials_spent(config: Config, task: str, name: str, trials: int) -> Config:
    spent = config.tuning.get(task, {})
    spent = spent | {name: spent.get(name, 0) + trials}
    return config.model_copy(update={"tuning": config.tuning | {task: spent}})


def _search(planner: Planner, config: Config, task: str, name: str, trials: int) -> Search | None:
    """None for a method that declines every target, or that there is no way to tune."""
    config = config.model_copy(update={"calibrate": "holdout"})  # where its trials are to meet their targets
    several_labels = planner.task(task).task.several_labels
    space = config.method(name, task, several_labels=several_labels).search_space()
    if not space:
        log.info("%s has no options to search, so it is not tuned.", name)
        return None
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(
        direction="maximize", sampler=optuna.samplers.TPESampler(seed=0, n_startup_trials=RANDOM_TRIALS)
    )
    search = Search(task=task, method=name, options=[], scores=[])
    alone = config.model_copy(update={"tasks": (task,), "methods": (name,)})
    for number in range(trials):
        trial = study.ask() if number else None
        options = _suggest(trial, space) if trial else {}
        work = planner.plan(_with_options(alone, task, name, options))
        planned = chain.from_iterable(work.entries.values())
        entries = [entry for entry in planned if not isinstance(entry.problem, Declined)]
        if not entries and not number:
            log.info("%s declines %s at every target, so it is not tuned.", name, task)
            return None
        if config.baseline and (obstacle := _obstacle_of_given_baseline(name, entries)):
            log.info("%s is not tuned: %s.", name, obstacle)
            return None
        nodes = [node for entry in entries if entry.node for node in entry.node.lineage()]
        new_keys = [node.key for node in nodes if node.key not in work.store]
        score = _score(work, entries)
        search.options.append(options)
        search.scores.append(score)
        log.info("%s, %s, trial %d of %d: %s %s", task, name, number + 1, trials, shown(score, ".1f"), options or "")
        if trial:
            study.tell(trial, score, optuna.trial.TrialState.FAIL if score is None else None)
        if trial and search.best != number:
            # A search would otherwise fill the disk with models that nothing will ask for again.
            for key in new_keys:
                work.store.remove(key)
    return search


def _obstacle_of_given_baseline(name: str, entries: list[Entry]) -> str:
    """Why a method can't be tuned beside a baseline that is taken as it stands, if it can't."""
    if name == "baseline":
        return "the given baseline is not trained"
    if any(entry.rule and entry.node and entry.node.uses_baseline for entry in entries):
        return "it is made from the given baseline, which may have seen the holdout, on which its knob would be set"
    return ""


def _suggest(trial: Any, space: SearchSpace) -> Values:
    def pick(name: str, among: Span | list[Any]) -> Any:
        if isinstance(among, Span):
            return float(f"{trial.suggest_float(name, among.low, among.high, log=among.log):.3g}")
        return among[trial.suggest_categorical(name, range(len(among)))]

    return {name: pick(name, among) for name, among in space.items()}


def _score(work: Plan, entries: list[Entry]) -> float | None:
    try:
        return fmean([_stored_score(work, entry) for entry in entries])
    except DiskFull:
        raise
    except Exception as error:  # a trial may diverge, and the search goes on
        log.error("  The trial failed. %s", describe(error))
        log.debug("", exc_info=True)
        return None


def _stored_score(work: Plan, entry: Entry) -> float:
    if entry.problem:
        raise entry.problem
    holdout, task = entry.experiment.data.holdout, entry.experiment.data.task
    match = work.config.match
    evaluation = replace(work.evaluation(entry, task.splits[0]), inputs=holdout.inputs)

    def make(folder: Path) -> Values:
        for node in evaluation.node.lineage():
            node.train(work.store)
        outcome = entry.method.evaluate(evaluation)
        predicted = task.kind.predictions(outcome.logits)
        score = metrics.score(task.metric, holdout.labels, predicted)
        baseline = baseline_costs(entry.experiment.setup, holdout.inputs)
        reached = metrics.speedup(baseline[match], getattr(outcome, match))
        missed = abs(reached / entry.target - 1) > metrics.TARGET_TOLERANCE
        if metrics.collapsed(holdout.labels, predicted):  # one constant answer has a fine F1, and is never ranked
            score = metrics.LOWEST[task.metric]
        elif missed and entry.rule and outcome.exits is not None:
            score = score_at(curve_of(evaluation, holdout.labels), match, entry.target)
        return {"title": f"{evaluation.node.title}, holdout score", "score": score}

    options = [node.job.stored_options() for node in evaluation.node.lineage()]
    key = digest(["trial", evaluation.setting_key(holdout.inputs), options, entry.target, match])
    work.store.ensure(key, make)
    return work.store.entry(key)["score"]


def score_at(curve: dict[str, list[Any]], match: str, target: float) -> float:
    """A curve's score at the target, so that no trial wins by being slower. Past its end it loses in proportion."""
    rising_costs = 1 / np.array(curve[f"speedup_{match}"][::-1])
    score = float(np.interp(1 / target, rising_costs, curve["score"][::-1]))
    share_reached = curve[f"speedup_{match}"][-1] / target
    return score - abs(score) * max(0, 1 - share_reached)
