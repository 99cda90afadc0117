"""Timing subjects: load them, interleave them at each batch size, serve traffic, check their answers, and record."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from harness.clock.energy import joules_per_1000
from harness.clock.interleave import Arm, Interleaving, matmul_arm, on_steady_paths, run_rounds, timed
from harness.clock.memory import peak_memory
from harness.clock.server import Server, Traffic, capacities, highest_rates, trial
from harness.clock.settings import ClockSettings
from harness.clock.workload import Subject, Workload, memory_groups, representative_rows
from harness.errors import describe
from harness.models.storage import load_predictor, stored_bytes
from harness.runtime.batches import passes, token_batches
from harness.runtime.runner import Answers, BatchRunner, Runner
from harness.tasks.task import Inputs
from reports import metrics, samples
from reports.records import CONTROL
from reports.timings import Pass, TimedModel

log = logging.getLogger(__name__)
NO_BASELINE = "The baseline failed, so there is no ratio."


@dataclass(eq=False)
class Member:
    """A subject in a group that is timed together, and what has been measured of it."""

    subject: Subject
    figures: dict[str, Any] = field(default_factory=dict)
    served: list[Answers] = field(default_factory=list)
    reason: str = ""
    """Why it failed, if it did."""

    @contextmanager
    def or_fail(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # one method's fault must not cost the others' results
            log.error("%s failed on the clock. %s", self.subject.title, describe(error))
            log.debug("", exc_info=True)
            self.reason = self.reason or describe(error)


def time_workload(workload: Workload, settings: ClockSettings) -> list[TimedModel]:
    """Every subject's record, and the baseline's once for each group. `settings` must be resolved."""
    rows = representative_rows(workload.subjects, settings.rows)
    groups = memory_groups(workload.subjects, settings.on.dtype.itemsize)
    records = []
    for number, subjects in enumerate(groups):
        if settings.control:
            subjects.insert(1, replace(subjects[0], method=CONTROL, title=f"{subjects[0].title}, again"))
        log.info("%s: timing %d models on %d examples", workload.title, len(subjects), len(rows))
        members = [Member(subject) for subject in subjects]
        Measurement(workload, rows, settings, members).run()
        if settings.memory:
            _measure_memory(members, workload.inputs, rows, settings)
        records += [_record(member, workload, number) for member in members]
    return records


class Measurement:
    """The timing of one group, whose members are in memory together. Every ratio is over the first."""

    def __init__(self, workload: Workload, rows: np.ndarray, settings: ClockSettings, members: list[Member]) -> None:
        self.workload, self.rows, self.settings, self.members = workload, rows, settings, members
        self.device = settings.on
        self.runners: dict[Member, BatchRunner] = {}
        loaded: dict[object, Runner] = {}
        for member in members:
            subject = member.subject
            device = replace(self.device, precision=subject.precision or self.device.precision)
            runtime = subject.runtime or settings.runtime
            key = CONTROL if subject.method == CONTROL else (subject.folder, device, runtime)
            with member.or_fail():
                if subject.own_runner:
                    self.runners[member] = subject.own_runner(subject)
                    continue
                if key not in loaded:
                    loaded[key] = Runner(load_predictor(subject.folder), device, runtime)
                self.runners[member] = loaded[key]

    @property
    def running(self) -> list[Member]:
        """Without the first there is no ratio, so none runs."""
        if self.members[0].reason:
            return []
        return [member for member in self.members if not member.reason]

    @property
    def baseline(self) -> Member:
        """The first, unless the baseline is itself timed against another model."""
        for member in self.running:
            if member.subject.method == "baseline":
                return member
        return self.members[0]

    def run(self) -> None:
        """Fills in each member's figures, or the reason why it has none."""
        folder = self.baseline.subject.folder
        baselines = [runner for member, runner in self.runners.items() if member.subject.folder == folder]
        on_steady_paths(self._measure, baselines, list(self.runners.values()))
        if self.members[0].reason:
            for member in self.members[1:]:
                member.reason = member.reason or NO_BASELINE

    def _measure(self) -> None:
        if self.running:
            self._time_batches()
        if self.running and (self.settings.rate or self.settings.p99_ms):
            self._serve()

    def _answer(self, member: Member, rows: np.ndarray) -> Answers:
        runner, inputs, policy = self.runners[member], self.workload.inputs, member.subject.policy
        if not self.workload.from_text:
            return runner.run_batch(inputs, rows, policy)
        unseen = Inputs([inputs.texts[row] for row in rows])  # whose tokens are not at hand
        return replace(runner.run_batch(unseen, np.arange(len(rows)), policy), rows=rows)

    def _confirm(self, member: Member, answers: list[Answers]) -> int:
        subject = member.subject
        exact = (subject.precision or self.device.precision) == subject.traced_precision == "fp32"
        return subject.trace.confirm(Answers.join(answers), subject.policy, exact)

    def _time_batches(self) -> None:
        members = self.running
        by_size = {size: self._interleaving(members, size) for size in self.settings.batch_sizes}
        # A lone model's one ratio is to the matrix product, and that drifts more slowly than a few rounds can show.
        run_rounds(list(by_size.values()), self.settings.seconds, whole_budget=len(members) == 1)
        for index, member in enumerate(members):
            arms = {size: interleaving.arms[index] for size, interleaving in by_size.items()}
            with member.or_fail():
                for arm in arms.values():
                    if arm.error:
                        raise arm.error
                if not members[0].reason:
                    member.figures |= self._figures(member, arms, by_size)

    def _interleaving(self, members: list[Member], batch_size: int) -> Interleaving:
        """An arm for each member, and last the matrix product's."""
        batches = token_batches(self.baseline.subject.trace.lengths, self.rows, batch_size)
        arms = [Arm(partial(self._answer, member), batches) for member in members]
        arms.append(matmul_arm(self.device, batches))
        return Interleaving(arms, self.device, f"{self.workload.title}, batch {batch_size}")

    def _figures(self, member: Member, arms: dict[int, Arm], interleavings: dict[int, Interleaving]) -> dict[str, Any]:
        """`arms` are the member's. They and `interleavings` are keyed by batch size."""
        # In another precision than the trace's, the exits that really ran may not be the scored ones.
        ran = Answers.join(arms[1].answers)
        costs = member.subject.trace.costs(ran.exits, ran.rows)
        first_costs = self.members[0].subject.costs[:, self.rows]
        layers, flops = map(metrics.speedup, first_costs, costs)
        return {
            "opaque": self.runners[member].opaque,
            "gpu_path": self.runners[member].gpu_path,
            "eager_reason": self.runners[member].eager_reason,
            "speedup_layers": layers,
            "speedup_flops": flops,
            "disagreements": max(self._confirm(member, arm.answers) for arm in arms.values()),
            "latency": samples.latency(np.ravel(arms[1].seconds)),
            "passes": [self._pass(member, size, interleavings[size], arm) for size, arm in arms.items()],
        }

    def _pass(self, member: Member, size: int, interleaving: Interleaving, arm: Arm) -> Pass:
        return Pass(
            batch_size=size,
            speedup=interleaving.speedup(arm),
            matmul_ratio=interleaving.speedup(arm, over=interleaving.arms[-1]),
            throughput_per_s=1 / arm.seconds_per_example,
            tokenising_ms=1000 * self._tokenising_seconds(member, arm.batches) / len(self.rows),
            joules_per_1000=joules_per_1000(self.device, arm) if self.settings.energy else None,
            noise=samples.noise(interleaving.turn_seconds(interleaving.baseline)),
            ids=[self.workload.ids[batch].tolist() for batch in arm.batches],
            seconds=arm.seconds,
        )

    def _tokenising_seconds(self, member: Member, batches: list[np.ndarray]) -> float:
        """With each vocabulary, for the examples that reach a stage which reads it."""
        seconds, vocabularies = 0.0, set()
        for stage, tokenizer in enumerate(self.runners[member].tokenizers):
            if tokenizer.fingerprint in vocabularies:
                continue
            vocabularies.add(tokenizer.fingerprint)
            for batch in batches:
                reaching = batch[member.subject.exits[batch] >= stage]
                texts = [self.workload.inputs.texts[row] for row in reaching]
                if texts:
                    start = time.perf_counter()
                    tokenizer.encode(Inputs(texts))
                    seconds += time.perf_counter() - start
        return seconds

    def _served(self, member: Member, rows: np.ndarray) -> float:
        with member.or_fail():
            if not member.reason:
                parts = passes(self.baseline.subject.trace.lengths, rows, self.settings.batch_sizes[-1], self.device)
                runs = [timed(self.device, partial(self._answer, member), part) for part in parts]
                member.served += [answers for answers, _ in runs]
                return sum(seconds for _, seconds in runs)
        return 0.0

    def _serve(self) -> None:
        settings, title = self.settings, f"{self.workload.title}, server"
        traffic = Traffic.draw(self.rows, settings.requests, settings.batch_sizes[-1])
        workers = {member: partial(self._served, member) for member in self.running}
        capacity = capacities(workers, traffic, title)
        for member, rate in capacity.items():
            member.figures["capacity_per_s"] = rate
        if settings.rate:
            servers = {member: Server(run, traffic, settings.rate) for member, run in workers.items()}
            trial(list(servers.values()), traffic, title)
            for member, server in servers.items():
                member.figures["server"] = server.record()
        if settings.p99_ms:
            for member, rate in highest_rates(workers, capacity, traffic, settings.p99_ms / 1000, title).items():
                member.figures["highest_rate_per_s"] = rate
        for member in self.running:
            with member.or_fail():
                self._confirm(member, member.served)


def _measure_memory(members: list[Member], inputs: Inputs, rows: np.ndarray, settings: ClockSettings) -> None:
    """On the batch of the longest examples, once for each model."""
    longest = token_batches(members[0].subject.trace.lengths, rows, settings.batch_sizes[-1])[-1]
    texts = [inputs.texts[row] for row in longest]
    by_model: dict[Path, list[Member]] = {}
    for member in members:
        if not member.reason:
            by_model.setdefault(member.subject.folder, []).append(member)
    for folder, sharing in by_model.items():
        title = sharing[0].subject.title
        log.info("  memory of %s", title)
        try:
            peak = peak_memory(folder, texts, settings.on, settings.runtime)
        except ChildProcessError as error:
            log.warning("%s has no figure for memory. %s", title, error)
            continue
        for member in sharing:
            member.figures["peak_memory_bytes"] = peak


def _record(member: Member, workload: Workload, group: int) -> TimedModel:
    subject = member.subject
    outcome = {"reason": member.reason} if member.reason else member.figures
    return TimedModel(
        task=workload.task,
        split=workload.split,
        seed=workload.seed,
        heat=group,
        method=subject.method,
        title=subject.title,
        target=subject.target,
        parameters=subject.parameters,
        disk_bytes=stored_bytes(subject.folder),
        **outcome,
    )
