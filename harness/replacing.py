"""Whether a plan's run folder may be written without being asked."""

from pathlib import Path

from harness.planning import Plan
from harness.provenance import without_folders
from reports.errors import InputError
from reports.folder import HOW_TO_REPLACE, check_replaceable, read_results
from reports.records import Local


def local_of(work: Plan) -> Local:
    config = work.config
    data_dir = config.data_dir and config.data_dir.resolve()
    return Local(store=work.store.root.resolve(), data_dir=data_dir, working_folder=Path.cwd(), config=config.public())


def check_same_run(work: Plan) -> None:
    """Fail if the folder holds results of other settings, or of data or a backbone that has changed since."""
    folder, local = work.config.run_folder, local_of(work)
    if not (folder / "results.json").exists():
        return
    check_replaceable(folder, without_folders(local.config), local)
    tasks = read_results(folder).tasks
    for footing in work.entries:
        data, backbone = footing.data, footing.setup.backbone
        was = tasks[data.task.name].conditions
        if was.data != {name: split.fingerprint for name, split in data.splits.items()}:
            raise InputError(f"{folder} holds a run on other rows of {data.task.name}. {HOW_TO_REPLACE}")
        if was.backbone_revision != backbone.revision:
            raise InputError(f"{folder} holds a run on another revision of {backbone.name}. {HOW_TO_REPLACE}")
