"""A whole run: train, trace, solve, score, run for real, and write the run folder."""

import logging
from collections.abc import Iterator
from pathlib import Path

from harness.clock.output import timings_of
from harness.config import Config
from harness.errors import describe, verdict
from harness.graph import Node
from harness.measuring import clock_settings, confirm_points, time_points
from harness.planning import Entry, Plan, plan
from harness.progress import duration
from harness.provenance import results_of
from harness.scoring import Point, empty_row, score_point, without_result
from reports.folder import check_writable, write_run
from reports.records import Local, Results, Row

log = logging.getLogger(__name__)


def run(config: Config) -> Results:
    """Do what `bench run` does. A method that fails gives `failed` rows, and the others go on.

    Raises:
        InputError: Before any training, for anything in the configuration that can't be had.
    """
    work = plan(config)
    work.fetch_weights()
    check_writable(config.store_folder, "--cache-dir")
    check_writable(config.run_folder, "--out")
    failures = _train(work)
    rows: list[Row] = []
    timed = []
    for entries in work.entries.values():
        scored = [result for entry in entries for result in _score(work, entry, failures)]
        points = [result for result in scored if isinstance(result, Point)]
        if config.timing:
            timed += time_points(points, config)
        confirm_points([point for point in points if point.row.disagreements is None], config)
        for point in points:
            point.save(config.run_folder)
        rows += [result.row if isinstance(result, Point) else result for result in scored]
    results = results_of(config, list(work.entries), rows)
    data_dir = config.data_dir and config.data_dir.resolve()
    local = Local(
        store=config.store_folder.resolve(), data_dir=data_dir, working_folder=Path.cwd(), config=config.public()
    )
    write_run(config.run_folder, results, timings_of(timed, clock_settings(config)), local)
    return results


def _train(work: Plan) -> dict[str, Exception]:
    """Run the jobs that are not stored. Gives the error of each that failed, or whose prerequisite did."""
    failures: dict[str, Exception] = {}
    nodes = work.nodes()
    waiting = [node for node in nodes if node.key not in work.store]
    log.info("%d jobs to train, %d stored already.", len(waiting), len(nodes) - len(waiting))
    for number, node in enumerate(waiting, 1):
        log.info("[%d/%d] %s", number, len(waiting), node.title)
        try:
            _require_inputs(node, failures)
            node.train(work.store)
        except Exception as error:  # one method's fault must not cost the others' results
            log.error("  %s failed. %s", node.title, describe(error))
            log.debug("", exc_info=True)
            failures[node.key] = error.with_traceback(None)  # the traceback would keep the job's weights alive
        else:
            log.info("  trained in %s", duration(work.store.entry(node.key)["seconds"]))
    return failures


def _require_inputs(node: Node, failures: dict[str, Exception]) -> None:
    for needed in node.inputs.values():
        if needed.key in failures:
            raise RuntimeError(f"It needs {needed.job.label}, which failed.")


def _score(work: Plan, entry: Entry, failures: dict[str, Exception]) -> Iterator[Point | Row]:
    for split in entry.footing.data.scored:
        row = empty_row(entry, split, work.config)
        try:
            if problem := entry.problem or (entry.node and failures.get(entry.node.key)):
                raise problem
            log.info("%s: scoring %s at %gx on %s", entry.footing.title, entry.method.name, entry.target, split)
            yield score_point(row, entry.method, work.evaluation(entry, split))
        except Exception as error:  # as in _train
            log.debug("", exc_info=True)
            yield without_result(row, *verdict(error))
