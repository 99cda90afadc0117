"""The manual's examples and the guides' commands run."""

import csv
import re
import shlex
import shutil
import subprocess
import tomllib
from functools import partial
from pathlib import Path

import pytest
import tomli_w

import harness
from reports.vectors import unpack

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


def follow(bench, page):
    return run_each(bench, "".join(blocks(page, "sh")))


def run_each(bench, script):
    """Runs each command, and gives the results."""
    results = {}
    for line in script.splitlines():
        results[line] = result = bench(*shlex.split(line.replace("-seconds 60", "-seconds 0"))[1:])
        assert result.exit_code == 0, (line, result.stderr, result.stdout)
    return results


def test_the_python_example(sweep, configure, monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(harness, "load_config", partial(harness.load_config, configure.file))
    exec(blocks("paper.md", "python")[0], {})
    assert "| DeeBERT" in capsys.readouterr().out


def test_a_papers_table(bench, sweep, models, tickets):
    """The demo stands in for MNLI, and a file for SST-2. The later steps are too long for this test."""
    own = {"train": str(tickets.train), "text": "body", "label": "queue"}
    settings = models.settings() | {"cache_dir": str(sweep.config.cache_dir), "data": {"tickets": own}}
    Path("bench.toml").write_text(tomli_w.dumps(settings))
    script = "".join(blocks("paper.md", "sh")[:2]).replace("--task mnli", "--task demo")
    script = script.replace("table1 --task sst2", "baseline --task tickets --max-train 16 --max-eval 16")
    *_, latex, published = run_each(bench, script).values()
    assert re.search(r"Method +& Demo.* & tickets", latex.stdout)
    assert "Li et al." in published.stdout
    assert Path("paper/table.tex").exists()


def test_your_own_data(bench, models, tickets, fine_tuned, capsys):
    for name, source in (("tickets", tickets.train), ("unseen", tickets.eval), ("new", tickets.eval)):
        shutil.copy(source, f"{name}.csv")
    shutil.copytree(fine_tuned(["Refunds", "Praise"]), "my-classifier")
    tiny = models.settings() | {
        "methods": ["bert-nl", "deebert"],
        "backbone": models.four,
        "cache_dir": "store",
        "check": {"clock_percent": 1e6},
    }
    Path("bench.toml").write_text(tomli_w.dumps(tiny))
    follow(bench, "own-data.md")
    assert [row["row"] for row in csv.DictReader(Path("answers.csv").read_text().splitlines())] == list(
        map(str, range(2, 402))
    )

    config = harness.load_config("bench.toml", train="tickets.csv", text="body", label="queue")
    data = harness.load_task("tickets", max_eval=300, own=config.data["tickets"])
    scored = unpack(harness.recommend("runs/tickets", max_drop=15, export="model").predictions, 300)
    for gone in ("store", "runs"):
        shutil.rmtree(gone)
    answers = harness.load_model("model").predict(data.scored["dev"].inputs.texts)
    assert [answer.label for answer in answers] == [data.task.labels[int(index)] for index in scored]
    assert set(scored) == {0, 1}

    exec(blocks("own-data.md", "python")[0], {})
    assert re.fullmatch(r"((refunds|praise) 0\.\d+ \d+\n){2}", capsys.readouterr().out)
    Path("bench.toml").write_text(tomli_w.dumps(tiny | tomllib.loads(blocks("own-data.md", "toml")[0])))
    assert "tickets, seed 0: deebert" in bench("run", "--dry-run").stdout


def test_add_a_method(bench, sweep, models):
    Path("margin.py").write_text(blocks("plugins.md", "python")[0])
    Path("mimic.py").write_text(blocks("plugins.md", "python")[1])
    Path("texts.csv").write_text("text\nthe film was great\n")
    settings = models.settings() | {"cache_dir": str(sweep.config.cache_dir), "timing": True}
    Path("bench.toml").write_text(tomli_w.dumps(settings))
    listed, verified, run, _, predicted, trained = follow(bench, "plugins.md").values()
    assert "margin: Early exit when the best class" in listed.stdout
    assert verified.stdout.count("ok  ") == trained.stdout.count("ok  ") == 9
    assert ": deebert\n" not in run.stderr
    rows = [row for row in harness.read_results("runs/margin").rows if row.method == "margin"]
    assert [row.speedup_layers for row in rows] == pytest.approx([2, 3], rel=0.01)
    assert all(row.latency_ms for row in rows)
    assert re.fullmatch(r"row,label,confidence,exit,cut\n2,positive,0\.\d+,\d+,false\n", predicted.stdout)


def test_the_composed_methods_are_planned(bench, models):
    example = blocks("methods.md", "toml")[0].replace("google/bert_uncased_L-2_H-128_A-2", models.small)
    Path("bench.toml").write_text(tomli_w.dumps(models.settings() | tomllib.loads(example) | {"cache_dir": "store"}))
    planned = bench("run", "--task", "demo", "--dry-run").stdout
    assert all(f"seed 0: {name}" in planned for name in tomllib.loads(example)["compose"])
    assert "failed" not in planned


def test_the_slurm_settings_are_planned_without_a_gpu(bench, models):
    settings = {key: value for key, value in models.settings().items() if key not in ("device", "precision")}
    Path("bench.toml").write_text(tomli_w.dumps(settings | tomllib.loads(blocks("scaling.md", "toml")[0])))
    assert "bf16 on cuda:0" in bench("run", "--task", "demo", "--dry-run", "--cache-dir", "store").stderr


@pytest.mark.skipif(not shutil.which("actionlint"), reason="no actionlint")
def test_the_manuals_workflow_passes_actionlint():
    [workflow] = blocks("ci.md", "yaml")
    done = subprocess.run(["actionlint", "-"], input=workflow, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")
