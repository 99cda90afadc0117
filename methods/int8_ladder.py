"""`ladder` with its encoders in int8. Its rungs, weights and prices stay as they were chosen in floating point."""

from methods.int8 import Int8


class Int8Ladder(Int8):
    """The ladder, quantised. It adds no training to `ladder`'s."""

    name = "int8-ladder"
    title = "Ladder in int8"
    version = 1
    family = "cascades"
    regression = False
    several_labels = True
    shortfall = "no knob makes it cheaper than its first rung"

    of: str = "ladder"
    """The method to quantise."""
