"""Models from a stand-in for the Hub on this machine."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import harness
from reports.page import settings_text


class Hub(BaseHTTPRequestHandler):
    """Serves one model's folder. Until `/mend` is asked for, the weights break off half-way.

    After `/push` it serves the folder `pushed`, as a new commit.
    """

    folder, mended, commit = None, False, "c" * 40

    def do_HEAD(self):
        file = self.folder / self.path.rpartition("/")[2]
        if self.path == "/mend":
            type(self).mended = True
        if self.path == "/push":
            type(self).folder, type(self).commit = self.pushed, "d" * 40
        if self.path.startswith("/api/"):
            listing = [] if "/tree/" in self.path else {"id": "tests/model", "sha": self.commit, "siblings": []}
            content, found = json.dumps(listing).encode(), True
        else:
            content, found = (file.read_bytes(), True) if file.is_file() else (b"", False)
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")[0])
        self.send_response(404 if not found else 206 if start else 200)
        headers = {"X-Repo-Commit": self.commit, "ETag": hashlib.sha256(content).hexdigest()}
        for name, value in (headers | {"Content-Length": len(content) - start}).items():
            self.send_header(name, value)
        if not found:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()
        return content[start : len(content) // 2 if file.suffix == ".safetensors" and not self.mended else None]

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(small, models, tmp_path):
    """The server's handler. Its `python` runs a program that has this Hub, and a bench.toml that names its model."""
    settings = small().public() | {"backbone": "tests/model", "cache_dir": "store", "out": "run"}
    (tmp_path / "bench.toml").write_text(settings_text(settings))
    handler = type("Hub", (Hub,), {"folder": Path(models.four)})
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
        environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path / "hub")}
        handler.python = lambda code: subprocess.run(
            [sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120
        )
        yield handler
        server.shutdown()


TWICE = """
import os, time, urllib.request
from harness.cli import app
time.sleep = lambda seconds: None  # the Hub's client waits between its tries
print("code", app(["run"], standalone_mode=False))
try: urllib.request.urlopen(os.environ["HF_ENDPOINT"] + "/mend")
except OSError: pass
print("code", app(["run"], standalone_mode=False))
"""


def test_a_download_that_breaks_off_is_bad_input_and_is_fetched_again(hub, undisturbed, tmp_path):
    ended = hub.python(TWICE)
    assert [line for line in ended.stdout.splitlines() if line.startswith("code")] == ["code 2", "code None"], (
        ended.stderr
    )
    before, _ = ended.stderr.split("Error: Can't load the model 'tests/model'")
    assert "jobs to train" not in before
    assert [row.predictions for row in harness.read_results(tmp_path / "run").rows] == [
        row.predictions for row in undisturbed.rows
    ]


PLAN = """
import json, sys, harness
plan = harness.plan(harness.load_config("bench.toml", methods=["early-exit", "pruning", "quantisation"]))
print(json.dumps([[node.key for node in plan.nodes()], len(plan.steps()), "transformers" in sys.modules]))
"""


def test_a_model_that_was_seen_before_gives_the_same_plan_without_transformers(hub):
    first, second = (json.loads(hub.python(PLAN).stdout) for _ in range(2))
    assert (first[:2], first[2], second[2]) == (second[:2], True, False)


FIND = """
import os, pathlib, urllib.request, harness
from harness.sweep.ledger import Ledger
from harness.sweep.executors.worker import Worker
def show():
    found = harness.Checkpoint.find("tests/model")
    print(found.revision[0], found.shape.depth, found.tokenizer.fingerprint)
show()
[copy] = pathlib.Path("hub/assets").rglob("*.json")
copy.write_bytes(copy.read_bytes()[:100])
show()
harness.run(config := harness.load_config("bench.toml"))
try: urllib.request.urlopen(os.environ["HF_ENDPOINT"] + "/push")
except OSError: pass
show()
same, other = (harness.plan(harness.load_config("bench.toml", out=out)) for out in ("run", "other"))
print(
    *(plan.nodes()[0].experiment.setup.backbone.revision[0] for plan in (other, same)),
    Worker(Ledger.of(same.store, config.out)).planner.checkpoints.find("tests/model", False, None).revision[0],
    harness.export("run", "model", "baseline").backbone_revision[0],
)
"""


def test_a_damaged_description_is_read_again_and_a_new_commit_reaches_new_run_folders_only(hub, models):
    hub.pushed, hub.mended = Path(models.base), True
    ended = hub.python(FIND)
    assert ended.returncode == 0, ended.stderr
    first, damaged, pushed, commits = (line.split() for line in ended.stdout.splitlines())
    assert (first[:2], damaged, pushed[:2]) == (["c", "4"], first, ["d", "12"])
    assert commits == ["d", "c", "c", "c"]
