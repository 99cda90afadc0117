"""Timing subjects: load them, race them at each batch size, put them under load, check their answers, and record."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from harness.clock.energy import joules_per_1000
from harness.clock.interleave import Lane, Race, matmul_lane, settle, timed
from harness.clock.memory import peak_memory
from harness.clock.server import Server, Traffic, capacities, highest_rates, trial
from harness.clock.settings import ClockSettings
from harness.clock.workload import Subject, Workload, heats, representative_rows
from harness.errors import describe
from harness.models.storage import load_predictor, stored_bytes
from harness.runtime.runner import Answers, Runner, level, token_batches
from harness.tasks.task import Inputs
from reports import samples
from reports.timings import CONTROL, Pass, TimedModel

log = logging.getLogger(__name__)
NO_BASELINE = "The baseline failed, so there is no ratio."


@dataclass(eq=False)
class Contender:
    """A subject in a heat, and what has been measured of it."""

    subject: Subject
    figures: dict[str, Any] = field(default_factory=dict)
    served: list[Answers] = field(default_factory=list)
    reason: str = ""
    """Why it is out."""

    @contextmanager
    def or_fail(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # one method's fault must not cost the others' results
            log.error("%s failed on the clock. %s", self.subject.title, describe(error))
            log.debug("", exc_info=True)
            self.reason = self.reason or describe(error)


def time_workload(workload: Workload, settings: ClockSettings) -> list[TimedModel]:
    """Every subject's record, and the baseline's once for each heat. `settings` must be resolved."""
    rows, records = representative_rows(workload.subjects, settings.rows), []
    for number, subjects in enumerate(heats(workload.subjects, settings.on.dtype.itemsize)):
        if settings.control:
            subjects.insert(1, replace(subjects[0], method=CONTROL, title=f"{subjects[0].title}, again"))
        log.info("%s: timing %d models on %d examples", workload.title, len(subjects), len(rows))
        contenders = [Contender(subject) for subject in subjects]
        Measurement(workload, rows, settings, contenders).run()
        if settings.memory:
            _measure_memory(contenders, workload.inputs, rows, settings)
        records += [_record(contender, workload, number) for contender in contenders]
    return records


class Measurement:
    """Contenders that are in memory together. The first is the baseline."""

    def __init__(
        self, workload: Workload, rows: np.ndarray, settings: ClockSettings, contenders: list[Contender]
    ) -> None:
        self.workload, self.rows, self.settings, self.contenders = workload, rows, settings, contenders
        self.device = settings.on
        self.runners: dict[Contender, Runner] = {}
        loaded: dict[object, Runner] = {}
        for contender in contenders:
            subject = contender.subject
            device = replace(self.device, precision=subject.precision or self.device.precision)
            runtime = subject.runtime or settings.runtime
            key = CONTROL if subject.method == CONTROL else (subject.folder, device, runtime)
            with contender.or_fail():
                if key not in loaded:
                    loaded[key] = Runner(load_predictor(subject.folder), device, runtime)
                self.runners[contender] = loaded[key]

    @property
    def running(self) -> list[Contender]:
        return [] if self.contenders[0].reason else [member for member in self.contenders if not member.reason]

    @property
    def baseline(self) -> Contender:
        """The first, unless another model leads the race against it."""
        return next((member for member in self.running if member.subject.method == "baseline"), self.contenders[0])

    def run(self) -> None:
        """If a model gives up its graphs on the way, all starts again: no figure may mix two paths."""
        measured_on = None
        while self.running and (paths := self._levelled_paths()) != measured_on:
            measured_on = paths
            self._race()
            if self.running and (self.settings.rate or self.settings.p99_ms):
                self._serve()
        for contender in self.contenders[1:] if self.contenders[0].reason else ():
            contender.reason = contender.reason or NO_BASELINE

    def _levelled_paths(self) -> list[str | None]:
        for member, runner in self.runners.items():
            if member.subject.folder == self.baseline.subject.folder:
                level(runner, self.runners.values())
        return [runner.gpu_path for runner in self.runners.values()]

    def _answer(self, contender: Contender, rows: np.ndarray) -> Answers:
        return self.runners[contender].run_batch(self.workload.inputs, rows, contender.subject.policy)

    def _confirm(self, contender: Contender, answers: list[Answers]) -> int:
        subject = contender.subject
        exact = (subject.precision or self.device.precision) == subject.traced_precision == "fp32"
        return subject.trace.confirm(Answers.join(answers), subject.policy, exact)

    def _race(self) -> None:
        members, races = self.running, {}
        for size in self.settings.batch_sizes:
            batches = token_batches(self.baseline.subject.trace.lengths, self.rows, size)
            lanes = [Lane(partial(self._answer, member), batches) for member in members]
            races[size] = Race(
                [*lanes, matmul_lane(self.device, batches)], self.device, f"{self.workload.title}, batch {size}"
            )
        # A lone model's one ratio is to the matrix product, and that drifts more slowly than a few rounds can show.
        settle(list(races.values()), self.settings.seconds, whole_budget=len(members) == 1)
        for index, member in enumerate(members):
            with member.or_fail():
                for race in races.values():
                    if error := race.lanes[index].error:
                        raise error
                if not members[0].reason:
                    self._record_races(member, index, races)

    def _record_races(self, contender: Contender, index: int, races: dict[int, Race]) -> None:
        # In another precision than the trace's, the exits that really ran may not be the scored ones.
        ran = Answers.join(races[1].lanes[index].answers)
        costs = contender.subject.trace.costs(ran.exits, ran.rows)
        layers, flops = self.contenders[0].subject.costs[:, self.rows].sum(axis=1) / costs.sum(axis=1)
        contender.figures |= {
            "gpu_path": self.runners[contender].gpu_path,
            "eager_reason": self.runners[contender].eager_reason,
            "speedup_layers": layers,
            "speedup_flops": flops,
            "disagreements": max(self._confirm(contender, race.lanes[index].answers) for race in races.values()),
            "latency": samples.latency(np.ravel(races[1].lanes[index].seconds)),
            "passes": [self._pass(contender, size, race, race.lanes[index]) for size, race in races.items()],
        }

    def _pass(self, contender: Contender, size: int, race: Race, lane: Lane) -> Pass:
        return Pass(
            batch_size=size,
            speedup=race.speedup(lane),
            matmul_ratio=race.speedup(lane, over=race.lanes[-1]),
            throughput_per_s=1 / lane.seconds_per_example,
            tokenising_ms=1000 * self._tokenising_seconds(contender, lane.batches) / len(self.rows),
            joules_per_1000=joules_per_1000(self.device, lane) if self.settings.energy else None,
            noise=samples.noise(race.turn_seconds(race.lanes[0])),
            ids=[self.workload.ids[batch].tolist() for batch in lane.batches],
            seconds=lane.seconds,
        )

    def _tokenising_seconds(self, contender: Contender, batches: list[np.ndarray]) -> float:
        """With each vocabulary, for the examples that reach a stage which reads it."""
        tokenizers, seconds = self.runners[contender].tokenizers, 0.0
        for stage, tokenizer in enumerate(tokenizers):
            if tokenizer.fingerprint in (earlier.fingerprint for earlier in tokenizers[:stage]):
                continue
            for batch in batches:
                if texts := [self.workload.inputs.texts[row] for row in batch[contender.subject.exits[batch] >= stage]]:
                    start = time.perf_counter()
                    tokenizer.encode(Inputs(texts))
                    seconds += time.perf_counter() - start
        return seconds

    def _served(self, contender: Contender, rows: np.ndarray) -> float:
        with contender.or_fail():
            if not contender.reason:
                answers, seconds = timed(self.device, partial(self._answer, contender), rows)
                contender.served.append(answers)
                return seconds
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


def _measure_memory(contenders: list[Contender], inputs: Inputs, rows: np.ndarray, settings: ClockSettings) -> None:
    """On the batch of the longest examples, once for each model."""
    longest = token_batches(contenders[0].subject.trace.lengths, rows, settings.batch_sizes[-1])[-1]
    texts, members = [inputs.texts[row] for row in longest], [member for member in contenders if not member.reason]
    for folder, title in {member.subject.folder: member.subject.title for member in reversed(members)}.items():
        log.info("  memory of %s", title)
        try:
            peak = peak_memory(folder, texts, settings.on, settings.runtime)
        except ChildProcessError as error:
            log.warning("%s has no figure for memory. %s", title, error)
            continue
        for member in (member for member in members if member.subject.folder == folder):
            member.figures["peak_memory_bytes"] = peak


def _record(contender: Contender, workload: Workload, heat: int) -> TimedModel:
    subject = contender.subject
    return TimedModel(
        task=workload.task,
        split=workload.split,
        seed=workload.seed,
        heat=heat,
        method=subject.method,
        title=subject.title,
        target=subject.target,
        parameters=subject.parameters,
        disk_bytes=stored_bytes(subject.folder),
        **({"reason": contender.reason} if contender.reason else contender.figures),
    )
