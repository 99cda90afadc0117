"""The manual's Python examples run."""

import importlib.util
import re
import sys
from functools import partial
from pathlib import Path

import pytest

import harness

DOCS = Path(__file__).parents[1] / "docs"


def example(page):
    return re.search(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)[1]


@pytest.mark.parametrize("page", ["running.md", "timing.md"])
def test_the_python_examples(sweep, configure, monkeypatch, tmp_path, capsys, page):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(harness, "load_config", partial(harness.load_config, configure.file))
    exec(example(page), {})
    assert "| DeeBERT" in capsys.readouterr().out


def test_the_example_method(sweep, configure, register, trained, monkeypatch, tmp_path):
    (tmp_path / "my_package.py").write_text(example("developing.md"))
    spec = importlib.util.spec_from_file_location("my_package", tmp_path / "my_package.py")
    monkeypatch.setitem(sys.modules, "my_package", module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    register(module.Margin)
    rows = harness.run(configure(methods=["margin"], timing=True)).rows
    assert trained == ["margin"]
    assert [row.speedup_layers for row in rows] == pytest.approx([1, 2, 3], rel=0.01)
    assert all(row.latency_ms for row in rows)
