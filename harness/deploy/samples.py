"""The rows that `bench recommend` judges on, and the candidates' answers there: scored, holdout and unlabelled."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from harness.deploy.candidates import Option, any_precision, trace_of
from harness.deploy.decision import Judge
from harness.device import Device
from harness.runtime.trace import Trace
from harness.sweep.stored_run import StoredRun
from harness.tasks.catalog import sample
from harness.tasks.spec import DataSpec
from harness.tasks.task import Inputs
from harness.tasks.unlabelled import read_pool
from reports.agreement import Agreement, Profile, difference
from reports.bounds import CHOOSING_SHARE, Comparison, is_accuracy
from reports.errors import InputError

MIN_ROWS = 8
AMPLE_HOLDOUT = 500
"""A smaller one is chosen on only if it has as many rows as it spares."""
MAX_UNLABELLED = 10_000
"""More would hardly move a bound, and the baseline has to answer them all."""


def unlabelled_rows(stored: StoredRun, task: str, source: Path | str | None) -> Inputs | None:
    """Texts that no model was trained on: of the run's own pool, those that it held out.

    There are none unless the user names them. The bound holds only if they are like the scored rows, and a pool that
    was given for training need not be.
    """
    if not source:
        return None
    data = stored.data(task)
    if not is_accuracy(data.task.metric, data.train.labels):
        raise InputError(
            f"Unlabelled rows bound a drop in accuracy, but this run's metric is {data.task.metric}. "
            "Leave out --unlabelled."
        )
    spec = stored.config.data.get(task, DataSpec()).model_copy(update={"unlabelled": str(source)})
    used = [data.whole_train, data.unlabelled or Inputs([]), *(split.inputs for split in data.scored.values())]
    pool = read_pool(spec, data.task, judged=used, train=data.train.inputs, whole_train=data.whole_train)
    return Inputs([*pool.held_out.texts, *pool.train.texts][:MAX_UNLABELLED])


class Samples:
    """A run has traced the scored rows. The others are traced here, when they are first needed."""

    def __init__(self, stored: StoredRun, baseline: Option, device: Device, unlabelled: Inputs | None) -> None:
        row = baseline.row
        self.config, self.baseline, self.device = stored.config, baseline, device
        self.unlabelled = unlabelled
        self.notes: list[str] = []
        self._traces: dict[tuple[Path, str, Inputs], Trace] = {}
        data = stored.data(row.task)
        scored = data.scored[row.split]
        unseen, distinct = data.novelty(row.split)
        usable = (unseen & distinct).sum()
        if usable < MIN_ROWS:
            raise InputError(
                f"Only {usable} scored rows are no copy of a training text or of one another. Repeat `bench run` "
                "with more: a bound of one point takes hundreds at the least."
            )
        holdout = sample(data.holdout, len(scored))  # so that tracing it takes no longer than scoring did
        large_enough = len(holdout) >= min(CHOOSING_SHARE * usable, AMPLE_HOLDOUT)
        # A given baseline may have been trained on the holdout, where every candidate would then look hopeless.
        self.holdout = holdout if large_enough and not stored.results.tasks[row.task].given_baseline else None
        labels, said = scored.labels, self.answers(baseline)
        if self.holdout:
            labels = np.concatenate([labels, holdout.labels])
            distinct = np.concatenate([distinct, np.ones(len(holdout), bool)])
        itself = Comparison(data.task.metric, labels, said, said, data.task.outputs, distinct)
        self.judge = Judge(itself, np.flatnonzero(unseen), holdout=len(labels) - len(scored))

    def answers(self, option: Option) -> np.ndarray:
        """On the judge's rows: the scored ones, and then any holdout."""
        if self.holdout is None:
            return option.predictions
        return np.concatenate([option.predictions, self._answers(option, self.holdout.inputs)])

    def overflows(self, option: Option) -> bool:
        """Whether its logits are not finite on some choosing row, as may happen in a low precision."""
        try:
            self.answers(option)
        except FloatingPointError:
            return True
        return False

    def choosing_trace(self, option: Option) -> Trace:
        if self.holdout is None:
            return option.subject.trace.take(self.judge.choosing)
        return self._trace(option, self.holdout.inputs)

    def on_choosing(self, option: Option) -> Comparison:
        return self.judge.compare(self.answers(option), self.judge.choosing)

    def agreement(self, options: list[Option]) -> dict[Option, Agreement]:
        """Each one's with the baseline. There is none without unlabelled rows that look like the scored ones."""
        if not self.unlabelled or not options:
            return {}
        rows = self.judge.certifying[self.judge.distinct[self.judge.certifying]]
        scored = _profile(self.baseline.subject.trace.take(rows), [option.predictions[rows] for option in options])
        answers = [self._answers(option, self.unlabelled) for option in options]
        unlabelled = _profile(self._trace(self.baseline, self.unlabelled), answers)
        count = len(self.unlabelled)
        if sign := difference(scored, unlabelled):
            self.notes.append(
                f"The {count:,} unlabelled rows are left out, as they are unlike the scored ones: {sign}."
            )
            return {}
        differing = unlabelled.differing.sum(1).tolist()
        return {option: Agreement(count - some, some) for option, some in zip(options, differing, strict=True)}

    def _answers(self, option: Option, inputs: Inputs) -> np.ndarray:
        return replace(option.subject, trace=self._trace(option, inputs)).predictions

    def _trace(self, option: Option, inputs: Inputs) -> Trace:
        """Made as its scored rows' was."""
        subject, config = option.subject, self.config
        key = subject.folder, subject.traced_precision, inputs
        if key not in self._traces:
            runtime = config.runtime if subject.traced_precision == config.precision else any_precision(config)
            device = Device(self.device.where, subject.traced_precision)
            self._traces[key] = trace_of(subject, inputs, device, runtime, config.eval_batch_size)
        return self._traces[key]


def _profile(baseline: Trace, candidates: list[np.ndarray]) -> Profile:
    logits = baseline.logits[-1]
    answers = baseline.kind.predictions(logits)
    return Profile(
        lengths=baseline.lengths,
        confidences=baseline.kind.confidence(logits),
        answers=answers,
        differing=np.array(candidates) != answers,
    )
