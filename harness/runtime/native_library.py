"""The native runtime's kernels, compiled for this processor at their first use and kept in the user's cache."""

import ctypes
import logging
import os
import shlex
import subprocess
from functools import cache
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from harness.digest import digest
from reports.errors import InputError
from reports.files import writing

log = logging.getLogger(__name__)
SOURCES = Path(__file__).with_name("kernels")
FLAGS = ["-std=c++17", "-O2", "-march=native", "-fopenmp", "-fno-math-errno", "-fPIC", "-shared"]


def cache_folder() -> Path:
    """For what is true of the machine, whichever store is in use."""
    return user_cache_path("accelbench-runtimes", ensure_exists=True)


@cache
def library(*more_flags: str) -> ctypes.CDLL:
    """Raises OSError, with the reason, where it can't be built."""
    compiler = [*shlex.split(os.environ.get("CXX", "c++")), *FLAGS, *more_flags]
    # The predefined macros name the compiler and the instructions: a cluster's nodes may share one cache.
    macros = _output_of(*compiler, "-dM", "-E", "-x", "c++", os.devnull)
    sources = [file.read_text("utf-8") for file in sorted(SOURCES.iterdir())]
    file = cache_folder() / f"{digest([compiler, sorted(macros.splitlines()), sources])}.so"
    with FileLock(file.with_suffix(".lock")):
        if not file.exists():
            log.info("Compiling the native runtime's kernels, once for this processor.")
            with writing(file) as draft:
                _output_of(*compiler, SOURCES / "steps.cpp", "-o", draft)
    loaded = ctypes.CDLL(str(file))
    loaded.new_program.restype = ctypes.c_void_p
    return loaded


@cache
def obstacle_to_library() -> str:
    """Why this machine can't have it, if it can't."""
    try:
        library()
    except (OSError, InputError) as error:  # the latter for a full disk
        return str(error)
    return ""


def _output_of(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        errors = [line for line in done.stderr.splitlines() if "error" in line]
        raise OSError(errors[0] if errors else f"{command[0]} ended with status {done.returncode}")
    return done.stdout
