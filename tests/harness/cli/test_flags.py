"""Scripts rely on every flag, so each is pinned in flags.txt."""

from pathlib import Path
from types import SimpleNamespace

import pytest
import typer.main

import harness
from harness.cli import app, sweeps

SHARED = {
    "--methods a,b": {"methods": ["a", "b"]},
    "--plugin a.py --plugin b.py": {"plugins": [Path("a.py"), Path("b.py")]},
    "--task c,d": {"tasks": ["c", "d"]},
    "--train e.csv --eval f.csv": {"train": "e.csv", "eval": "f.csv"},
    "--text g --text h --label i": {"text": ["g", "h"], "label": "i"},
    "--metric f1 --positive j": {"metric": "f1", "positive": "j"},
    "--encoding cp1252 --separator ;": {"encoding": "cp1252", "separator": ";"},
    "--quoting none --sheet k": {"quoting": "none", "sheet": "k"},
    "--speedups 2X,3 --match flops --seeds 4,5": {"speedups": ["2", "3"], "match": "flops", "seeds": ["4", "5"]},
    "--preset smoke --backbone l --baseline m": {"preset": "smoke", "backbone": "l", "baseline": "m"},
    "--label-map n=o,p,q=r --label-map s=t": {"label_map": {"n": "o,p", "q": "r", "s": "t"}},
    "--data-dir u --cache-dir v": {"data_dir": Path("u"), "cache_dir": Path("v")},
    "--max-train 0 --max-eval 6 --max-length 7": {"max_train": 0, "max_eval": 6, "max_length": 7},
    "--set training.epochs=8 --set PKD.w=x": {"training": {"epochs": 8}, "options": {"pkd": {"w": "x"}}},
    "--device cpu --precision bf16 --runtime onnx": {"device": "cpu", "precision": "bf16", "runtime": "onnx"},
}
OWN = {
    "run": {
        "--calibrate holdout --executor slurm": {"calibrate": "holdout", "executor": "slurm"},
        "--budget 2.5": {"budget": 2.5},
        "--perturb typos --no-timing --out y": {"perturb": ["typos"], "timing": False, "out": Path("y")},
    },
    "tune": {"--trials 9 --out y": {}},
    "analyze": {"--calibrate holdout --depths 2 --out y": {"calibrate": "holdout", "for_papers": True}},
}


def described(parameter):
    words = [*parameter.opts, *parameter.secondary_opts] if parameter.param_type_name == "option" else []
    words.append(parameter.metavar or "")
    if parameter.multiple:
        words.append("(repeats)")
    if parameter.required:
        words.append("(required)")
    if parameter.default not in (None, False):
        words.append(f"(default {parameter.default})")
    return " ".join(filter(None, words))


def flags_now():
    """A line for each: a command's arguments in their order, and then its flags by name."""
    lines = []
    for name, command in typer.main.get_command(app).commands.items():
        arguments = [described(one) for one in command.params if one.param_type_name == "argument"]
        flags = [described(one) for one in command.params if one.param_type_name == "option"]
        lines.append(" ".join([name, *arguments]))
        lines += [f"{name} {flag}" for flag in sorted(flags)]
    return lines


def test_every_command_keeps_its_flags():
    assert flags_now() == Path(__file__).with_name("flags.txt").read_text("utf-8").splitlines()


@pytest.mark.parametrize("command", OWN)
def test_each_flag_reaches_its_setting(bench, monkeypatch, command):
    asked = {}

    def load_config(file, **settings):
        asked.update(file=file, **{name: value for name, value in settings.items() if value is not None})
        raise harness.InputError("far enough")

    monkeypatch.setattr(sweeps, "harness", SimpleNamespace(load_config=load_config, tune=None))
    flags = SHARED | OWN[command]
    assert "far enough" in bench(command, "--config", "z.toml", *" ".join(flags).split()).stderr
    expected = {name: value for settings in flags.values() for name, value in settings.items()}
    assert asked == {"file": Path("z.toml"), **expected}
