"""Which text of a pair each token is of, for stages that read token ids alone."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from harness.models.tokens import Tokenizer, Tokens
from harness.tasks.task import Inputs

NO_SEPARATOR = -1


@dataclass(frozen=True)
class Sides:
    """Tells a pair's texts apart. Many models have no token types, so it goes by the separator too."""

    separator: int
    """The id that ends every text."""

    @classmethod
    def of(cls, tokenizer: Tokenizer) -> Self:
        probes = tokenizer.encode(Inputs([("a",), ("b",)]))
        one, other = probes.ids[probes.lengths.cumsum() - 1]
        return cls(int(one) if one == other else NO_SEPARATOR)

    def __call__(self, tokens: Tokens) -> np.ndarray:
        """[tokens] 1 for a token of the second type or after a separator, and otherwise 0."""
        is_separator = tokens.ids == self.separator
        before = is_separator.cumsum() - is_separator
        before -= before[tokens.starts].repeat(tokens.lengths)
        return np.minimum(before + tokens.types, 1)

    def to_onnx(self, graph: Any, ids: str, types: str) -> str:
        """[examples, tokens] the same, in int64."""
        is_separator = graph.node("CastLike", graph.node("Equal", ids, graph.integer(self.separator)), ids)
        before = graph.node("CumSum", is_separator, graph.integer(1), exclusive=1)
        return graph.node("Min", graph.node("Add", before, types), graph.integer(1))
