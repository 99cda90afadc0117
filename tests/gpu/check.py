"""`make gpu-check`: the tests marked `gpu`, and then one Markdown table of times. All else goes to standard error.

It exits with 1 if a test fails or a model can't be timed as CUDA graphs, and with 2 without a GPU.
"""

import logging
import os
import subprocess
import sys
import tempfile
from contextlib import chdir
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def lacking():
    if not find_spec("torch"):
        return f"No GPU can be used: {sys.executable} has no torch. Run `make install`, or give PYTHON=."
    import torch

    return "" if torch.cuda.is_available() else f"No GPU: torch {torch.__version__} finds no CUDA device."


def as_if_installed(folder):
    """The methods are found by their entry points, which only an installed package has."""
    if not any(distributions(name="accelbench")):
        script = f"from setuptools import build_meta; build_meta.prepare_metadata_for_build_wheel({folder!r})"
        subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True, stdout=subprocess.DEVNULL)
    sys.path[:0] = first = [str(ROOT), folder]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*first, os.environ.get("PYTHONPATH")]))


def main():
    if reason := lacking():
        print(reason, file=sys.stderr)
        return 2
    os.environ["HF_HUB_OFFLINE"] = "1"
    logging.basicConfig(format="%(message)s")
    logging.getLogger("harness").setLevel(logging.INFO)
    with tempfile.TemporaryDirectory() as scratch, chdir(ROOT):
        as_if_installed(scratch)
        tests = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:benchmark", "-m", "gpu", "tests/gpu"]
        passed = subprocess.run(tests, stdout=sys.stderr, check=False).returncode == 0
        from beside_transformers import markdown, timings

        timed = timings(Path(scratch))
    print(markdown(timed, passed), end="")
    return int(not passed or any(model.reason or model.gpu_path == "eager" for model in timed.models))


if __name__ == "__main__":
    sys.exit(main())
