"""Nothing is sent. No test lets a library report: a connection, or an import that could make one, is refused first."""

import json
import os
import subprocess
import sys
from unittest.mock import Mock

import datasets
import huggingface_hub.constants
import onnxruntime
import pytest
from huggingface_hub.utils import build_hf_headers

from harness import telemetry
from reports.page import settings_text

VARIABLES = (
    "ORT_DISABLE_TELEMETRY",
    "HF_HUB_DISABLE_TELEMETRY",
    "HF_UPDATE_DOWNLOAD_COUNTS",
    "DISABLE_SAFETENSORS_CONVERSION",
)
WATCHED = """
import json, os, sys
seen = {"network": [], "onnxruntime": []}

def watch(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg", "socket.getaddrinfo", "socket.gethostbyname"):
        seen["network"].append(repr(arguments))
        raise OSError("refused by the test")
    # Its own code would connect, unseen by Python.
    if event == "import" and arguments[0] == "onnxruntime":
        seen["onnxruntime"].append(os.environ.get("ORT_DISABLE_TELEMETRY"))
        if seen["onnxruntime"][-1] != "1":
            raise ImportError("refused by the test")

sys.addaudithook(watch)
from harness.cli import app
for command in ("run --out run", "export run model --method baseline --onnx", "predict model texts.csv"):
    assert not app(command.split(), standalone_mode=False), command
from huggingface_hub import constants
print(json.dumps(seen | {"offline": constants.HF_HUB_OFFLINE, "hub told": constants.HF_HUB_DISABLE_TELEMETRY}))
"""


def test_a_run_on_local_files_opens_no_connection_and_tells_onnxruntime_first(configure, models, tickets, tmp_path):
    small = {"backbone": models.four, "methods": ["baseline"], "max_train": 16, "max_eval": 8, "runtime": "onnx"}
    config = configure(**tickets.settings, **small)
    (tmp_path / "bench.toml").write_text(settings_text(config.public() | {"cache_dir": "store"}))
    (tmp_path / "texts.csv").write_text("body\nthe film\n")
    theirs = ("HF_", "ORT_", "TRANSFORMERS_", "DO_NOT_TRACK", "DISABLE_TELEMETRY")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(theirs)}
    done = subprocess.run(
        [sys.executable, "-c", WATCHED],
        cwd=tmp_path,
        env=environment | {"HF_HOME": str(tmp_path / "hub")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout.splitlines()[-1])
    assert seen == {"network": [], "onnxruntime": ["1"], "offline": False, "hub told": True}


@pytest.fixture
def imported_first(monkeypatch):
    """The libraries as a program has them that imported them before accelbench. Gives a stand-in for ONNX Runtime."""
    for name in VARIABLES:
        monkeypatch.delenv(name)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", False)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", True)
    monkeypatch.setitem(sys.modules, "onnxruntime", stand_in := Mock(spec=onnxruntime))
    return stand_in


def test_libraries_that_were_imported_first_are_told_too(imported_first):
    telemetry.turn_off()
    imported_first.disable_telemetry_events.assert_called_once_with()
    assert huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY and not datasets.config.HF_UPDATE_DOWNLOAD_COUNTS
    assert "torch" not in build_hf_headers(token=False)["user-agent"]
    assert [os.environ[name] for name in VARIABLES] == ["1", "1", "0", "1"]


def test_the_users_own_choice_stands(imported_first, monkeypatch):
    monkeypatch.setenv("HF_UPDATE_DOWNLOAD_COUNTS", "1")
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "")
    telemetry.turn_off()
    assert datasets.config.HF_UPDATE_DOWNLOAD_COUNTS
    assert [os.environ[name] for name in VARIABLES] == ["1", "1", "1", "1"]
