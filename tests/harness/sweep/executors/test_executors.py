"""One plan in one process, in two workers and on a real Slurm."""

import subprocess

import pytest

import harness
from harness.sweep.executors import slurm as submitting

TROUBLED = {"methods": ["interrupted", "dependant"], "timing": True, "runtime": "native"}


@pytest.fixture(scope="module")
def alone(small):
    results = harness.run(small(**TROUBLED))
    assert [(row.method, row.status, row.reason) for row in results.rows if row.method != "interrupted"] == [
        ("baseline", "ok", ""),
        ("dependant", "failed", "It needs Faulty, which failed."),
    ]
    assert results.rows[1].exit_counts[1] and results.rows[1].speedup_latency
    return results


def jobs(config):
    [sweep] = harness.status(config.run_folder)
    return {job.title.partition(": ")[2]: job for job in sweep.jobs}


def states(config):
    return {label: job.state for label, job in jobs(config).items()}


ENDED = {"baseline": "done", "interrupted": "done", "Faulty": "failed", "dependant": "blocked"}
ENDED["scoring and timing"] = "done"


def test_two_workers_give_the_same_results_and_outlive_one_that_is_killed(
    small, alone, findings, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "methods.py").write_text("raise SystemExit('the working folder is on the path')")
    config = small(device="cpu,cpu", **TROUBLED | {"methods": [*TROUBLED["methods"], "killed"]})
    results = harness.run(config)
    *rows, killed = results.rows
    assert findings(results.model_copy(update={"rows": rows}))[:3] == findings(alone)[:3]
    assert "code was -9" in killed.reason and "memory" in killed.reason
    assert states(config) == ENDED | {"killed": "failed"}
    assert "update 4" in jobs(config)["interrupted"].log.read_text()
    assert "ZeroDivisionError: on purpose" in jobs(config)["Faulty"].log.read_text()


def test_the_only_training_left_goes_to_a_worker_too(small, fork):
    stored = small(methods=["baseline"])
    harness.run(stored)
    config = small(device="cpu,cpu", methods=["killed"], cache_dir=stored.cache_dir)
    assert fork(lambda: len(harness.run(config).failed))() == 1


def leave(config, monkeypatch):
    """Submit, and then stop the command."""

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt, match="stay on Slurm"):
        patch.setattr(submitting, "_watch", interrupt)
        harness.run(config)


def queue(*fields):
    listed = subprocess.run(
        ["squeue", "-h", "-t", "PD,R,CG", "-S", "i", "-o", "|".join(fields)], capture_output=True, text=True
    )
    return [line.split("|") for line in listed.stdout.splitlines()]


def test_slurm_gives_the_same_results_through_a_requeue_a_failure_and_a_new_command(
    slurm, small, alone, findings, monkeypatch, tmp_path
):
    config = small(executor="slurm", slurm={"sbatch": {"hold": True}}, cache_dir=tmp_path / "a store", **TROUBLED)
    leave(config, monkeypatch)
    ids = [id for [id] in queue("%i")]
    assert len(ids) == 5 and set(states(config).values()) == {"waiting"}

    watch = submitting._watch

    def release(*arguments):
        assert [id for [id] in queue("%i")] == ids
        subprocess.run(["scontrol", "release", ",".join(ids)], check=True)
        watch(*arguments)

    monkeypatch.setattr(submitting, "_watch", release)
    assert findings(harness.run(config)) == findings(alone)
    assert states(config) == ENDED and not queue("%i")
    said = jobs(config)["interrupted"].log.read_text().splitlines()
    assert [line for line in said if line.startswith("update")] == [f"update {step}" for step in range(5)]
    assert [sum(words in line for line in said) for words in ("Requeued", "Going on from update 3")] == [1, 1]


def test_a_login_node_queues_gpu_jobs_in_slots_mends_the_queue_and_cancels(slurm, small, bench, monkeypatch):
    asked = {"gpus": 1, "partition": "main", "minutes": 77, "concurrency": 2, "sbatch": {"hold": True}}
    config = small(executor="slurm", slurm=asked, device="auto", precision="auto", methods=["bert-nl", "theseus"])
    assert (config.device, config.precision) == ("cuda:0", "bf16")
    assert "on one GPU" in harness.plan(config).describe()
    monkeypatch.setenv("SBATCH_JOB_NAME", "mine")
    monkeypatch.setenv("SQUEUE_STATES", "running")
    leave(config, monkeypatch)
    ids, names, needs, *shared = zip(*queue("%i", "%j", "%E", "%P", "%l", "%b"), strict=True)
    assert [set(column) for column in shared] == [{"main"}, {"1:17:00"}, {"gres:gpu:1"}]
    assert len(set(names)) == 2 and all("singleton" in need for need in needs)
    assert f"afterok:{ids[0]}" in needs[2] and all(f"afterany:{id}" in needs[3] for id in ids[:3])

    with pytest.raises(harness.InputError, match="Slurm has 4 jobs of another sweep"):
        harness.run(config.model_copy(update={"seeds": (1,)}))
    subprocess.run(["scancel", ids[1]], check=True)
    leave(config, monkeypatch)
    mended = [id for [id] in queue("%i")]
    assert mended[:2] == [ids[0], ids[2]] and len(mended) == 4 and ids[3] not in mended

    assert bench("status", config.run_folder, "--cancel").exit_code == 0
    assert not queue("%i") and set(states(config).values()) == {"stopped"}


def test_a_job_that_dies_before_it_starts_is_reported_with_its_dependants(slurm, small):
    config = small(executor="slurm", slurm={"setup": ["echo no such module; exit 7"]}, methods=["theseus"])
    assert all("before it could start" in row.reason for row in harness.run(config).rows)
    assert states(config) == {"baseline": "failed", "theseus (2 layers)": "blocked", "scoring": "failed"}
    assert "no such module" in jobs(config)["baseline"].log.read_text()


def test_what_slurm_refuses_is_bad_input(slurm, small):
    with pytest.raises(harness.InputError, match=r"Slurm refused .*nvalid partition"):
        harness.run(small(executor="slurm", slurm={"partition": "elsewhere"}))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"device": "cpu,cuda:99"}, "No device 'cuda:99'"),
        ({"device": "cpu,cpu", "executor": "slurm"}, "Slurm picks each job's device"),
        ({"executor": "slurm", "slurm": {"gpus": 1}}, "doesn't go with gpus = 1"),
        ({"slurm": {"partiton": "main"}}, "Did you mean 'partition'"),
        ({"slurm": {"partition": "main\nrm -r ~"}}, "Bad value"),
        ({"slurm": {"sbatch": {"job_name": "mine"}}}, "sets job_name itself"),
        ({"device": "cpu,cpu", "match": "latency", "timing": True}, "needs a device of this machine to itself"),
    ],
)
def test_bad_ways_to_share_work_are_refused(small, settings, message):
    with pytest.raises(harness.InputError, match=message):
        small(**settings)


def test_how_work_is_shared_does_not_change_the_run_folder(small):
    ways = {}, {"device": "cpu,cpu"}, {"executor": "slurm", "slurm": {"minutes": 9}, "checkpoint_seconds": 1}
    assert len({small(**way).model_copy(update={"out": None}).run_folder for way in ways}) == 1
