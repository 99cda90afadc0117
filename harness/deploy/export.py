"""Writing a model into a folder that needs neither the store nor the data."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from harness.clock.machine import provenance
from harness.clock.workload import Subject
from harness.deploy.rules import rule_record
from harness.models.heads import Head
from harness.models.predictor import Predictor
from harness.models.storage import load_predictor, save_predictor
from harness.models.to_transformers import is_plain, save_plain
from harness.runtime.choice import require_onnx
from harness.sweep.config import Config
from harness.sweep.plan import Entry
from harness.sweep.stored_run import StoredRun, narrowed
from harness.training.method import Method
from harness.training.plugins import origin
from reports.errors import InputError, needing_room
from reports.exported import CARD_FILE, MANIFEST_FILE, Manifest, model_card
from reports.files import check_writable, write_file
from reports.folder import read_manifest
from reports.markup import Table
from reports.merge import merge
from reports.privacy import publishable
from reports.records import Row, Scale
from reports.tables import cost_table, interval_table

PLAIN_FILES = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json")
MODEL_FILES = (CARD_FILE, *PLAIN_FILES, "predictor.json", "weights.safetensors", "tokenizer-[0-9]*.json")
ONNX_FILES = ("model.onnx", "stage-[0-9]*.onnx")
"""What an export may write, whichever model it turns out to be of."""
FOLDED_OFFSET = 100


def export(
    run: Path | str,
    out: Path | str,
    method: str,
    target: float | None = None,
    *,
    task: str | None = None,
    split: str | None = None,
    seed: int | None = None,
    onnx: bool = False,
    cache_dir: Path | str | None = None,
    data_dir: Path | str | None = None,
) -> Manifest:
    """Do what `bench export` does: write one row's model, at that row's knob, into `out`.

    Args:
        method, target, task: Whose model. The last two may be left out where there is only one.
        split, seed: By default the run's first.
        onnx: Write ONNX files too.
        cache_dir, data_dir: Where the store and GLUE are now, if they have moved.
    """
    stored = StoredRun(run, cache_dir, data_dir)
    column = stored.column(task, split, seed)
    [row] = narrowed(column, method=method.lower(), target=target)
    if not row.exit_counts:
        raise InputError(f"{row.title} evaluates itself, so it has no stages and rule to export.")
    check_destination(Path(out), onnx, stored.config)
    if onnx and (why := onnx_obstacle(stored, row)):
        raise InputError(f"{row.title} can't be written as ONNX: {why}. Export it without --onnx.")
    entry = stored.entries([row])[row.method, row.target]
    shown = [other for other in column if other is row or other.kind == "baseline"]
    merged = merge(
        {"run": stored.results.model_copy(update={"rows": shown, "tasks": {row.task: stored.results.tasks[row.task]}})}
    )
    figures = [interval_table(merged), cost_table(merged)]
    return write_export(Path(out), entry, stored.subject(row, entry), stored, figures, onnx)


def onnx_obstacle(stored: StoredRun, row: Row) -> str:
    """Why a row's model can't be written as ONNX files, if it can't."""
    from harness.runtime.onnx_graph import obstacle_to_export

    return obstacle_to_export(load_predictor(stored.model_folder(row)))


def check_destination(folder: Path, onnx: bool, config: Config) -> None:
    """Fail now, rather than after the work."""
    if folder.resolve() == Path(config.backbone).resolve():
        raise InputError(f"{folder} is the model that this run started from. Export to another folder.")
    if onnx:
        require_onnx()
    if (folder / MANIFEST_FILE).exists():
        earlier, patterns = read_manifest(folder).files, MODEL_FILES + ONNX_FILES if onnx else MODEL_FILES
        if theirs := [file for pattern in patterns for file in folder.glob(pattern) if file.name not in earlier]:
            raise InputError(f"{theirs[0]} is not the earlier export's, and would be replaced. Move it.")
    elif folder.is_dir() and any(folder.iterdir()):
        raise InputError(f"{folder} holds files, and is no export. Give a new or empty folder.")
    check_writable(folder, "folder")


def _folded(scale: Scale | None, predictor: Predictor) -> Scale | None:
    """Put the scale into the head, so that any program gets scores in their own units; or give it back.

    An exit rule reads standard units, and float32 can't hold an offset that dwarfs the spread.
    """
    [stage, *later] = predictor.stages
    if not scale or later or not isinstance(stage.head, Head) or abs(scale.offset) > FOLDED_OFFSET * scale.spread:
        return scale
    stage.head.rescale(scale.offset, scale.spread)
    return None


def write_export(
    folder: Path, entry: Entry, subject: Subject, stored: StoredRun, figures: Sequence[Table], onnx: bool
) -> Manifest:
    """An earlier export's own files are replaced, once the new ones are whole. Other files stay."""
    predictor, setup, config = load_predictor(subject.folder), entry.experiment.setup, stored.config
    scale = _folded(stored.results.tasks[setup.task.name].scale, predictor)
    plain = is_plain(predictor) and not scale
    runtime = None if subject.runtime == "transformers" or subject.runtime == "compiled" else subject.runtime
    signals = max(stage.head.signals for stage in predictor.stages)
    rule = (
        rule_record(entry.node, subject.policy, config, signals)
        if entry.node and subject.policy and not plain
        else None
    )
    jobs = (node.job for node in (entry.node.lineage() if entry.node else ()))
    plugins = dict.fromkeys(origin(type(job)) for job in jobs if isinstance(job, Method))
    with needing_room(folder), tempfile.TemporaryDirectory(dir=folder) as scratch:
        draft = Path(scratch)
        if plain:
            save_plain(predictor, setup.task.labels, draft)
        else:
            save_predictor(predictor, draft)
        if onnx:
            from harness.runtime.onnx_export import save_onnx

            save_onnx(predictor, draft)
        manifest = Manifest(
            method=entry.method.name,
            title=entry.method.title,
            plugin=" and ".join(filter(None, plugins)),
            task=setup.task.name,
            metric=setup.task.metric,
            labels=setup.task.labels,
            scale=scale,
            text_columns=setup.task.text_columns,
            label_column=setup.task.label_column,
            max_length=config.max_length,
            backbone=setup.backbone.name,
            backbone_revision=setup.backbone.revision,
            layout="transformers" if plain else "stages",
            rule=rule,
            runtime=runtime or config.runtime,
            precision=subject.precision or config.precision,
            batch_size=config.eval_batch_size,
            files=sorted([CARD_FILE, *(file.name for file in draft.iterdir())]),
            provenance=provenance(runtime or config.runtime),
        )
        manifest = publishable(manifest)
        write_file(draft / CARD_FILE, model_card(manifest, figures))
        write_file(draft / MANIFEST_FILE, manifest.model_dump_json(indent=1) + "\n")
        earlier = read_manifest(folder).files if (folder / MANIFEST_FILE).exists() else []
        if theirs := [name for name in manifest.files if name not in earlier and (folder / name).exists()]:
            raise InputError(f"{folder / theirs[0]} is not the earlier export's, and would be replaced. Move it.")
        for name in (MANIFEST_FILE, *earlier):
            (folder / Path(name).name).unlink(missing_ok=True)
        for name in (*manifest.files, MANIFEST_FILE):
            shutil.copymode(draft / MANIFEST_FILE, draft / name)  # safetensors' files are for their owner alone
            (draft / name).replace(folder / name)
    return manifest
