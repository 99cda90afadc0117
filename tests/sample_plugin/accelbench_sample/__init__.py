"""A package from outside, with one method that works and an entry point that leads nowhere."""

from accelbench_sample.rule import Short
from harness import Method


class ByLength(Method):
    """Short texts exit sooner."""

    name, title, regression = "by-length", "By length", False

    def needs(self, setup):
        return {"stages": setup.method("deebert")}

    def train(self, context):
        return context.predictor("stages")

    def exit_rule(self, setup):
        return Short()
