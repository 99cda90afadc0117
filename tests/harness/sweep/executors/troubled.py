"""Methods that meet trouble. The environment says which."""

import os
import signal
import subprocess
import time

from harness import Job, Method, Predictor, task_loss
from methods.cascadebert import Confident


class Interrupted(Method):
    """A cascade whose third update is where trouble comes."""

    name = title = "interrupted"

    def needs(self, setup):
        return {"baseline": setup.method("baseline")}

    def train(self, context):
        small = context.pretrained(depth=1)

        def loss(batch):
            print(f"update {batch.step}")
            if batch.step == 2 and "SLURM_JOB_ID" in os.environ and "SLURM_RESTART_COUNT" not in os.environ:
                wait_for(signal.SIGUSR2, lambda: subprocess.run(["scancel", "-s", "USR2", os.environ["SLURM_JOB_ID"]]))
            if batch.step == 2 and "WAIT_TO_BE_CANCELLED" in os.environ:
                wait_for(signal.SIGTERM, lambda: open(os.environ["WAIT_TO_BE_CANCELLED"], "w").close())  # noqa: PTH123
            return task_loss(small(batch), batch.labels)

        context.fit(small, self, loss)
        return Predictor([small, context.classifier("baseline")])

    def exit_rule(self, setup):
        return Confident()


def wait_for(number, ask):
    """The training loop's handler steps aside once the signal has come."""
    holding, deadline = signal.getsignal(number), time.monotonic() + 60
    ask()
    while signal.getsignal(number) is holding and time.monotonic() < deadline:
        time.sleep(0.02)


class Faulty(Job):
    def train(self, context):
        raise ZeroDivisionError("on purpose")


class Dependant(Method):
    name = title = "dependant"

    def needs(self, setup):
        return {"fault": Faulty()}

    def train(self, context):
        raise AssertionError("It must never start.")


class Killed(Method):
    """Ends as a process does that the system finds too large."""

    name = title = "killed"

    def train(self, context):
        os.kill(os.getpid(), signal.SIGKILL)
