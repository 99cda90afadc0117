"""No command replaces or deletes a file of the user's, or one that it reads."""

import csv
import json
import shutil
from pathlib import Path

import pytest

import harness
from harness.deploy import evaluation
from reports.folder import RUN_FILES, check_recommendation

SAMPLE = Path(__file__).parents[2] / "formats/v1"
ROWS = "text,label\n" + "".join(f"the film was {i},{label}\n" for i, label in enumerate(["negative", "positive"] * 20))
RUN = "run --cache-dir store --methods baseline --max-train 16 --no-timing --overwrite --out out"
EVAL = "eval exports/baseline --eval rows.csv --text text --label label --device cpu --no-timing --out out"
ANALYZE = "analyze --cache-dir store --set cascadebert.small_model=backbone --out out"
PREDICT = "predict exports/baseline rows.csv --text text --device cpu"


@pytest.fixture
def do(bench, tmp_path):
    """Runs a command in a copy of what the first release wrote."""
    shutil.copytree(SAMPLE, tmp_path, dirs_exist_ok=True)
    Path("rows.csv").write_text(ROWS)
    return lambda command: bench(*command.split())


@pytest.fixture
def refused(do, trained):
    """The message of a command that must exit with 2, train nothing, and change no file."""

    def contents():
        return {file: file.read_bytes() for file in Path().rglob("*") if file.is_file() and "locks" not in file.parts}

    def attempt(command):
        before = contents()
        trained.clear()
        done = do(command)
        assert (done.exit_code, trained) == (2, []), done.stderr
        assert contents() == before
        return done.stderr

    return attempt


def put(name, text="mine"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


@pytest.mark.parametrize(
    ("command", "names"),
    [
        (
            RUN,
            [*RUN_FILES, "local.json", "traces", "traces/demo_dev_baseline_1x_seed0.npz", "figures/demo_dev_flops.pdf"],
        ),
        (f"{EVAL} --overwrite", RUN_FILES),
        (ANALYZE, ["analysis.md", "settings.toml", "figures/demo_dev_dis.png"]),
        ("time run --methods baseline --out out", ["timings.json", "timings.tex"]),
        ("tune --cache-dir store --methods baseline --out out/tuned.toml", ["tuned.toml"]),
        ("check run run --junit out/junit.xml", ["junit.xml"]),
        (f"{PREDICT} --out out/answers.csv", ["answers.csv"]),
    ],
    ids=lambda value: value.split()[0] if isinstance(value, str) else "",
)
def test_a_users_file_stops_a_command_before_its_work(refused, monkeypatch, command, names):
    monkeypatch.delattr(evaluation, "_measure")
    monkeypatch.delattr("harness.clock.output.time_workload")
    Path("bench.toml").write_text(Path("bench.toml").read_text().replace("figures = false", ""))
    for name in names:
        put(file := Path("out", name))
        assert str(file) in refused(command)
        shutil.rmtree("out")


def test_a_users_file_in_a_run_folder_stops_a_submission_and_a_recommendation(refused, monkeypatch):
    monkeypatch.delattr("harness.commands.submit._predict")
    put("tasks/submissions/baseline_1x_seed0.zip")
    assert "seed0.zip would be replaced" in refused("submit tasks --method baseline")
    check_recommendation(Path("run"))
    put("run/recommendation.md")
    with pytest.raises(harness.InputError, match=r"recommendation\.md would be replaced"):
        check_recommendation(Path("run"))


def test_an_input_is_kept_even_where_accelbench_wrote_it(do, refused):
    assert do(f"{PREDICT} --keep text --out answers.csv").exit_code == 0
    Path("link.csv").symlink_to("answers.csv")
    assert "being read" in refused(f"{PREDICT} --keep text --out answers.csv".replace("rows.csv", "link.csv"))
    header, *rows = Path("run/results.csv").read_text().splitlines(keepends=True)
    put("out/results.csv", "".join([header, *(row.replace("demo", f"demo {i}") for i in range(9) for row in rows)]))
    own = "--task mine --train out/results.csv --text task --label status"
    assert "results.csv is being read" in refused(f"{RUN} {own}")
    assert "is a model that is being read" in refused(RUN.replace("--out out", "--out backbone"))
    assert "is a model that is being read" in refused(EVAL.replace("--out out", "--out exports/baseline"))


def test_a_run_replaces_the_releases_files_and_deletes_none_of_the_users(do):
    mine = [
        ".draft/chapter.txt",
        "recommendation.md",
        "figures/demo_dev_clock.png",
        "traces/demo_dev_lean_1.5x_seed0.npz",
    ]
    for name in mine:
        put(f"run/{name}")
    assert do(RUN.replace("--out out", "--out run")).exit_code == 0
    assert len(harness.read_results("run").rows) == 1
    assert {Path("run", name).read_text() for name in mine} == {"mine"}
    assert not Path("run/recommendation.json").exists()
    assert len(list(Path("run/traces").iterdir())) == 2


def test_a_file_that_appears_during_a_run_is_kept_and_so_is_the_work(do, monkeypatch, trained):
    execute = harness.sweep.run.execute
    with monkeypatch.context() as patch:
        patch.setattr(harness.sweep.run, "execute", lambda *arguments: put("out/table.tex") or execute(*arguments))
        assert do(RUN).exit_code == 2
    assert Path("out/table.tex").read_text() == "mine" and not Path("out/results.json").exists()
    Path("out/table.tex").unlink()
    assert (do(RUN).exit_code, trained) == (0, ["baseline"])


def test_commands_can_be_repeated(do):
    Path("junit.xml").touch()  # as mktemp leaves it
    for command in ("check run run --junit junit.xml", "report run --out run", EVAL, f"{PREDICT} --out new/a.jsonl"):
        assert [do(command).exit_code for _ in range(2)] == [0, 0], command
    assert do("report out --out out").exit_code == 0


def test_eval_keeps_the_results_of_what_lay_at_the_same_paths(do, refused):
    assert do(EVAL).exit_code == 0
    assert "another --batch-size" in refused(f"{EVAL} --batch-size 3")
    Path("rows.csv").write_text(ROWS.replace("film", "plot"))
    assert "on other rows" in refused(EVAL)
    Path("rows.csv").write_text(ROWS)
    shutil.rmtree("exports/baseline")
    shutil.copytree("exports/pabee", "exports/baseline")
    assert "of another model" in refused(EVAL)
    assert do(f"{EVAL} --overwrite").exit_code == 0
    assert harness.read_results("out").rows[0].knob is not None


def test_answers_are_in_the_format_that_their_file_is_named_as(do, refused):
    readers = {
        "a.csv": csv.DictReader,
        "a.txt": csv.DictReader,
        "a.TSV": lambda lines: csv.DictReader(lines, delimiter="\t"),
        "a.ndjson": lambda lines: map(json.loads, lines),
        "a.out --format jsonl": lambda lines: map(json.loads, lines),
    }
    for out, read in readers.items():
        assert [do(f"{PREDICT} --keep text --out {out}").exit_code for _ in range(2)] == [0, 0]
        rows = read(Path(out.split()[0]).read_text().splitlines())
        assert [row["text"] for row in rows] == [f"the film was {i}" for i in range(40)]
    for out in ("b.xlsx", "b.json", "b.csv.gz", "b.pdf", "b.parquet --format csv"):
        assert "Answers aren't written as" in refused(f"{PREDICT} --out {out}")
    assert "--format is jsonl" in refused(f"{PREDICT} --out b.csv --format jsonl")


def test_answers_are_kept_once_the_user_has_added_a_column(do, refused):
    assert do(f"{PREDICT} --keep text --keep label --out a.csv").exit_code == 0
    assert do(f"{PREDICT} --out a.csv").exit_code == 0
    put("a.csv", Path("a.csv").read_text().replace("\n", ",checked\n"))
    assert "column 'checked'" in refused(f"{PREDICT} --out a.csv")


def test_pruning_spares_the_users_folders_within_a_store(do):
    mine = ["store/drafts/novel/one.txt", "store/unfinished/essay/two.txt", "store/entries/monday/entry.json"]
    for name in mine:
        put(name)
    assert do("cache --prune --verify --unused-days 0 --cache-dir store").exit_code == 0
    assert sorted(str(file) for file in Path("store").glob("*/*/*")) == sorted(mine)
