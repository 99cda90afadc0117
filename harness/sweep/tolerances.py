"""The settings of `bench check`. They stand apart from the others, which need torch."""

from pydantic import NonNegativeFloat

from harness.options import Options


class Tolerances(Options):
    """The `[check]` table of `bench.toml`: how much worse a row may get."""

    score_points: NonNegativeFloat = 1
    clock_percent: NonNegativeFloat = 10
    flops_percent: NonNegativeFloat = 1
