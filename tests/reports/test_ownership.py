"""Which files are known as accelbench's own."""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure

import harness
from reports.drawing import FORMATS, Picture
from reports.folder import FILES, write_run
from reports.markup import Group, Table, written
from reports.ownership import FORMS, is_own

ROOT = Path(__file__).parents[2]
PUBLISHED = sorted((ROOT / "docs/results").iterdir())
RELEASED = [*PUBLISHED, *ROOT.glob("tests/formats/v*/run"), *ROOT.glob("tests/formats/v*/tasks")]


@pytest.mark.parametrize("folder", RELEASED, ids=lambda folder: folder.name)
def test_what_a_release_wrote_is_known_with_either_line_ending(folder, tmp_path):
    for file in (file for file in folder.rglob("*.*") if file.name != "README.md"):
        assert is_own(file), file
        if file.suffix not in (".npz", ".zip"):
            (copy := tmp_path / file.name).write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
            assert is_own(copy), file


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize(
    "content",
    [
        "mine",
        "task,split,method,score\nrte,dev,mine,70\n",
        json.dumps({"accuracy": 0.9}),
        "**My results**\n\n| a |\n|---|\n| 1 |\n\nThey are good.\n",
        "\\begin{table*}[tp]\n\\end{table*}\n",
        "<!doctype html>\n<title>My report</title>\n</html>\n",
    ],
)
def test_a_users_file_of_the_same_name_is_not(tmp_path, name, content):
    (file := tmp_path / name.replace("*", "mine")).write_text(content)
    assert not is_own(file)


@pytest.mark.parametrize("form", FORMATS)
def test_a_figure_is_told_from_the_users_own_plot(tmp_path, form):
    file = tmp_path / f"rte_dev_flops.{form}"
    file.write_bytes(Picture("", "", 1, lambda axes: None).image(form))
    assert is_own(file)
    Figure().savefig(file)
    assert not is_own(file)


words = st.text(st.characters(codec="utf-8"), max_size=12)


@settings(max_examples=25)
@given(st.lists(st.tuples(words, st.lists(words, max_size=2), st.lists(words, max_size=2)), min_size=1, max_size=3))
def test_any_tables_are_known_until_text_is_added_to_them(tmp_path_factory, parts):
    tables = [
        Table(f"On {name}", ["Method"], [Group.plain(name, [[cell] for cell in cells])], notes)
        for name, cells, notes in parts
    ]
    for name, form in (("timings.md", "markdown"), ("timings.tex", "latex")):
        file = tmp_path_factory.getbasetemp() / name
        file.write_bytes(written(tables, form).encode())
        assert is_own(file)
        file.write_bytes(file.read_bytes() + b"My conclusions.\n")
        assert not is_own(file)


def test_a_link_or_a_folder_is_never_replaced(tmp_path):
    (tmp_path / "table.md").symlink_to(PUBLISHED[0] / "table.md")
    (tmp_path / "table.tex").mkdir()
    assert not any(map(is_own, tmp_path.iterdir()))


@pytest.fixture
def run(results, row, tmp_path):
    made = results(row("baseline", 1, 70), row("pkd", 2, 65))
    write_run(tmp_path / "run", made.model_copy(update={"config": {"figures": False}}), None, None)
    return tmp_path / "run"


def test_a_report_replaces_any_earlier_report(run, tmp_path):
    shutil.copytree(ROOT / "tests/formats/v1/tasks", tasks := tmp_path / "tasks")
    (scores := tmp_path / "scores.csv").write_text("method,target,SST-2\nbaseline,1,61.5")
    for runs, more in (([], {"published": True}), ([tasks], {"test_scores": scores}), ([run], {}), ([tasks], {})):
        text = harness.report(runs, out=tmp_path / "paper", **more)
        assert (tmp_path / "paper/table.md").read_text("utf-8") == text


@pytest.mark.parametrize("name", FILES)
def test_a_report_writes_nothing_where_one_file_is_the_users(run, tmp_path, name):
    (paper := tmp_path / "paper").mkdir()
    (paper / name).write_text("mine")
    with pytest.raises(harness.InputError, match=f"{name} would be replaced"):
        harness.report([run], out=paper)
    assert [file.read_text() for file in paper.iterdir()] == ["mine"]
