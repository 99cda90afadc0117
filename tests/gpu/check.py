"""`make gpu-check`: the tests marked `gpu`, and then one Markdown table of times. All else goes to standard error.

The argument `tests` or `times` runs that half alone. It exits with 1 if a test fails or a model can't be timed
as CUDA graphs, and with 2 without a GPU.
"""

import argparse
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
SELDOM_THERE = ("hypothesis", "platformdirs", "pydantic", "pynvml", "pytest", "tabulate", "tomli_w", "transformers")
"""What it needs and an image with torch may lack."""


def lacking():
    if not find_spec("torch"):
        return f"No GPU can be used: {sys.executable} has no torch. Run `make install`, or give PYTHON=."
    import torch

    if not torch.cuda.is_available():
        return f"No GPU: torch {torch.__version__} finds no CUDA device."
    missing = ", ".join(name for name in SELDOM_THERE if not find_spec(name))
    return missing and f"{sys.executable} lacks {missing}. Install them, or run `make install`."


def as_if_installed(folder):
    """The methods are found by their entry points, which only an installed package has."""
    if not any(distributions(name="accelbench")):
        script = f"from setuptools import build_meta; build_meta.prepare_metadata_for_build_wheel({folder!r})"
        subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True, stdout=subprocess.DEVNULL)
    sys.path[:0] = first = [str(ROOT), folder]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*first, os.environ.get("PYTHONPATH")]))


def tests_pass():
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:benchmark", "-m", "gpu", "tests/gpu"]
    return subprocess.run(command, stdout=sys.stderr, check=False).returncode == 0


def all_are_timed(scratch, tests_passed):
    from beside_transformers import markdown, timings

    logging.basicConfig(format="%(message)s")
    logging.getLogger("harness").setLevel(logging.INFO)
    timed = timings(scratch)
    print(markdown(timed, tests_passed), end="")
    return not any(model.reason or model.gpu_path == "eager" for model in timed.models)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", choices=["tests", "times"])
    only = parser.parse_args().only
    if reason := lacking():
        print(reason, file=sys.stderr)
        return 2
    os.environ["HF_HUB_OFFLINE"] = "1"
    with tempfile.TemporaryDirectory() as scratch, chdir(ROOT):
        as_if_installed(scratch)
        passed = None if only == "times" else tests_pass()
        timed = only == "tests" or all_are_timed(Path(scratch), passed)
    return 0 if timed and passed is not False else 1


if __name__ == "__main__":
    sys.exit(main())
