"""Writing a model into a folder that needs neither the store nor the data."""

import logging
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from harness.clock.machine import provenance
from harness.clock.workload import Subject
from harness.deploy.graph import file_tokenizers, write_proven_graph
from harness.deploy.graph_runner import graph_pays
from harness.deploy.knobs import at_knob
from harness.deploy.rules import rule_record
from harness.errors import NoOnnxForm
from harness.models.predictor import Predictor
from harness.models.storage import save_predictor
from harness.models.to_transformers import is_plain, save_plain
from harness.runtime.calibration import FEWEST_ROWS
from harness.runtime.exits import Policy
from harness.runtime.onnx_export import obstacle_to_export, save_onnx
from harness.runtime.onnx_whole import check_form
from harness.sweep.config import Config
from harness.sweep.stored_run import StoredRun, narrowed
from reports.errors import InputError, needing_room
from reports.exported import CARD_FILE, GRAPH_FILE, MANIFEST_FILE, Manifest, model_card
from reports.files import check_writable, write_file
from reports.folder import read_manifest
from reports.markup import Table
from reports.merge import merge
from reports.privacy import publishable
from reports.records import Results, Row, Scale, TaskRecord
from reports.tables import cost_table, interval_table

log = logging.getLogger(__name__)
PLAIN_FILES = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json")
STAGES_FILES = ("predictor.json", "weights.safetensors", "tokenizer-[0-9]*.json")
MODEL_FILES = (CARD_FILE, *PLAIN_FILES, *STAGES_FILES, GRAPH_FILE, "tokenizer_[0-9]*.json")
"""What an export may write, whichever model it turns out to be of."""
ONNX_FILES = ("stage-[0-9]*.onnx",)
FOLDED_OFFSET = 100


def export(
    run: Path | str,
    out: Path | str,
    method: str,
    target: float | None = None,
    *,
    knob: float | None = None,
    task: str | None = None,
    split: str | None = None,
    seed: int | None = None,
    onnx: bool = False,
    cache_dir: Path | str | None = None,
    data_dir: Path | str | None = None,
) -> Manifest:
    """Do what `bench export` does: write one row's model, at that row's knob, into `out`.

    It reads the run's folder and the store, and needs neither the data nor the pre-trained models.

    Args:
        method, target, task: Whose model. The last two may be left out where there is only one.
        knob: Another setting of its exit rule than the row's, such as one that `recommend` names.
        split, seed: By default the run's first.
        onnx: Write ONNX files for any model, and one for each of several stages too. A model with an exit rule or
            without layers gets its one graph in any case.
        cache_dir, data_dir: Where the store and GLUE are now, if they have moved.
    """
    stored = StoredRun(run, cache_dir, data_dir)
    column = stored.column(task, split, seed)
    [row] = narrowed(column, method=method.lower(), target=target)
    if not row.exit_counts:
        raise InputError(f"{row.title} evaluates itself, so it has no stages and rule to export.")
    check_destination(Path(out), onnx, stored.config)
    predictor, subject = stored.predictor(row), stored.subject(row)
    obstacle = onnx_obstacle(predictor, subject.policy) if onnx else ""
    if obstacle:
        raise _no_onnx(row, obstacle)
    shown = [other for other in column if other is row or other.kind == "baseline"]
    tasks = {row.task: stored.results.tasks[row.task]}
    merged = merge({"run": stored.results.model_copy(update={"rows": shown, "tasks": tasks})})
    figures = [interval_table(merged), cost_table(merged)]
    if knob is not None:
        subject, figures = at_knob(stored, row, knob)
    return write_export(Path(out), stored, row, subject, predictor, figures, onnx=onnx)


def onnx_obstacle(predictor: Predictor, policy: Policy | None) -> str:
    """Why a model can be written neither as one graph nor as a file for each stage, if it can't."""
    if obstacle_to_export(predictor):
        try:
            check_form(predictor, policy)
            file_tokenizers(predictor)
        except NoOnnxForm as obstacle:
            return str(obstacle)
    return ""


def _no_onnx(row: Row, obstacle: str) -> InputError:
    return InputError(f"{row.title} can't be written as ONNX: {obstacle}. Export it without --onnx.")


def check_destination(folder: Path, onnx: bool, config: Config) -> None:
    """Fail now, rather than after the work."""
    if folder.resolve() in [Path(model).resolve() for model in (config.backbone, config.baseline) if model]:
        raise InputError(f"{folder} is the model that this run started from. Export to another folder.")
    if not (folder / MANIFEST_FILE).exists() and folder.is_dir() and any(folder.iterdir()):
        raise InputError(f"{folder} holds files, and is no export. Give a new or empty folder.")
    _replaceable_files(folder, MODEL_FILES + ONNX_FILES if onnx else MODEL_FILES)
    check_writable(folder, "folder")


def write_export(
    folder: Path,
    stored: StoredRun,
    row: Row,
    subject: Subject,
    predictor: Predictor,
    figures: Sequence[Table],
    *,
    onnx: bool,
) -> Manifest:
    """An earlier export's own files are replaced, once the new ones are whole. Other files stay.

    Args:
        subject: The knob, runtime and precision, which need not be the row's.
        predictor: A copy of the row's model, which may be changed.
    """
    task = stored.results.tasks[row.task]
    if _was_never_limited(stored.results, task) and not predictor.custom_stages:
        for encoder in predictor.encoders:
            encoder.read_up_to_limit()
    scale = _folded(task.scale, predictor)
    plain = is_plain(predictor) and not scale
    temperatures = stored.temperatures(row, subject.policy)
    if plain and temperatures:  # into the head, so that transformers' probabilities are calibrated too
        predictor.stages[0].head.rescale(0, 1 / temperatures[0])
        temperatures = (1.0,)
    manifest = _manifest(stored, row, subject, predictor, scale=scale, plain=plain, temperatures=temperatures)
    with needing_room(folder), tempfile.TemporaryDirectory(dir=folder) as scratch:
        draft = Path(scratch)
        if plain:
            save_plain(predictor, task.labels, draft, several_labels=task.several_labels)
        else:
            save_predictor(predictor, draft)
        if onnx or _is_served_by_graph(subject, predictor, stored.config):
            manifest = _with_graph(manifest, predictor, subject.policy, draft)
        if onnx and not (manifest.graph and len(predictor.stages) == 1):
            if not obstacle_to_export(predictor):
                save_onnx(predictor, draft)
            elif not manifest.graph:
                raise _no_onnx(row, manifest.no_graph)
        files = sorted([CARD_FILE, *(file.name for file in draft.iterdir())])
        manifest = manifest.model_copy(update={"files": files})
        write_file(draft / CARD_FILE, model_card(manifest, figures))
        write_file(draft / MANIFEST_FILE, manifest.model_dump_json(indent=1) + "\n")
        for name in (MANIFEST_FILE, *_replaceable_files(folder, files)):
            (folder / Path(name).name).unlink(missing_ok=True)
        for name in (*files, MANIFEST_FILE):
            shutil.copymode(draft / MANIFEST_FILE, draft / name)  # safetensors' files are for their owner alone
            (draft / name).replace(folder / name)
    if manifest.not_calibrated:
        log.info("Its confidences are not calibrated: %s.", manifest.not_calibrated)
    return manifest


def _is_served_by_graph(subject: Subject, predictor: Predictor, config: Config) -> bool:
    """A recommendation's is run as it was timed."""
    if subject.runtime:
        return subject.runtime == "onnx"
    if predictor.int8 and config.runtime == "native":  # whose int8 is far faster than a portable graph's
        return False
    has_layers = any(stage.layer_count for stage in predictor.stages)
    return (subject.policy is not None or not has_layers) and graph_pays(subject)


def _with_graph(manifest: Manifest, predictor: Predictor, policy: Policy | None, folder: Path) -> Manifest:
    """Write the one graph, or say why there is none."""
    try:
        write_proven_graph(predictor, policy, folder, manifest)
    except NoOnnxForm as obstacle:
        log.warning("%s can't be written as one ONNX graph, so it is served in torch: %s.", manifest.title, obstacle)
        return publishable(manifest.model_copy(update={"no_graph": str(obstacle)}))
    return manifest.model_copy(update={"graph": True})


def _why_not_calibrated(task: TaskRecord) -> str:
    if task.conditions.rows["holdout"] < FEWEST_ROWS:
        return f"the holdout has fewer than {FEWEST_ROWS} rows"
    if task.given_baseline:
        return "the given baseline may have seen the holdout"
    return "its run is of a release that fitted no temperatures; repeat `bench run`"


def _was_never_limited(results: Results, task: TaskRecord) -> bool:
    """Whether nobody chose the length, and it cut no row. The run's figures then hold at any greater one."""
    chosen = results.config.get("max_length") or task.given_baseline or not task.own_data
    counts = [task.rows_cut, *(reading.rows_cut for reading in task.other_readings.values())]
    return not chosen and not any(count for by_split in counts for count in by_split.values())


def _replaceable_files(folder: Path, patterns: Iterable[str]) -> list[str]:
    """Those of an earlier export. It fails if the folder has any other file that fits a pattern."""
    earlier = read_manifest(folder).files if (folder / MANIFEST_FILE).exists() else []
    for pattern in patterns:
        for file in folder.glob(pattern):
            if file.name not in earlier:
                raise InputError(f"{file} is not the earlier export's, and would be replaced. Move it.")
    return earlier


def _folded(scale: Scale | None, predictor: Predictor) -> Scale | None:
    """Put the scale into the head, so that any program gets scores in their own units; or give it back."""
    if scale is None:
        return None
    head = predictor.only_head
    if head is None:  # an exit rule reads standard units
        return scale
    if abs(scale.offset) > FOLDED_OFFSET * scale.spread:  # float32 can't hold an offset that dwarfs the spread
        return scale
    head.rescale(scale.offset, scale.spread)
    return None


def _manifest(
    stored: StoredRun,
    row: Row,
    subject: Subject,
    predictor: Predictor,
    *,
    scale: Scale | None,
    plain: bool,
    temperatures: tuple[float, ...],
) -> Manifest:
    task, setup = stored.results.tasks[row.task], stored.setup_record(row)
    conditions = task.conditions
    runtime: Any = subject.runtime or stored.config.runtime
    rule = None
    if subject.policy and not plain:
        rule = rule_record(setup, subject.policy, outputs=len(task.labels) or 1, signals=predictor.signals)
    manifest = Manifest(
        method=row.method,
        title=row.title,
        plugin=setup.plugin,
        task=row.task,
        metric=task.metric,
        labels=task.labels,
        several_labels=task.several_labels,
        scale=scale,
        text_columns=setup.text_columns,
        label_column=setup.label_column,
        max_length=predictor.tokenizer.max_length,
        backbone=setup.backbone,
        backbone_revision=conditions.backbone_revision,
        baseline=setup.baseline,
        baseline_revision=conditions.baseline_revision or conditions.backbone_revision,
        layout="transformers" if plain else "stages",
        rule=rule,
        runtime=runtime,
        precision=subject.precision or conditions.precision,
        batch_size=conditions.batch_size,
        on_gpu=stored.config.device.startswith("cuda"),
        temperatures=temperatures,
        not_calibrated=_why_not_calibrated(task) if task.labels and not temperatures else "",
        files=[],
        provenance=provenance(runtime),
    )
    return publishable(manifest)
