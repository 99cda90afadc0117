"""The packed runtime on a GPU: one CUDA graph for each stage and bucket, on buffers that are overwritten in place.

The host sends a batch's indices once, and again when examples leave. For each stage it then launches one graph, and
waits for one small copy of the head's output.

Shapes: L layers, width D, and a bucket's T tokens and B examples.
"""

from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from harness.errors import NotCapturable, describe
from harness.models.attention import Layout
from harness.models.heads import CustomHead
from harness.models.tokens import Tokens
from harness.runtime.buckets import Bucket, BucketLayout, Indices
from harness.runtime.capture import recorder, recover, refusing_waits
from harness.runtime.packed import PackedEncoder, PackedStage, PackedState


class Buffers:
    """What one encoder's stages hand on to each other, outside the graphs' pool. Each size is made on first use."""

    def __init__(self, encoder: PackedEncoder, collects: bool) -> None:
        self.where, self.shape, self.collects = encoder.device.where, encoder.shape, collects
        self.indices = cache(partial(Indices, where=self.where))
        zeros = partial(torch.zeros, device=self.where, dtype=encoder.device.dtype)
        self._tokens, self._pooled = cache(zeros), cache(zeros)

    def hidden(self, bucket: Bucket) -> Tensor:
        """[T, D]"""
        return self._tokens(bucket.tokens, self.shape.width)

    def pooled(self, bucket: Bucket) -> Tensor:
        """[L, B, D] the pooled state after each layer, where a head `collects` them."""
        return self._pooled(self.shape.depth, bucket.examples, self.shape.width)


@dataclass(frozen=True)
class BufferedState:
    """The examples of a batch, which lie in the buffers of a bucket."""

    buffers: Buffers
    bucket: Bucket
    lengths: np.ndarray

    def keep(self, examples: np.ndarray) -> "BufferedState":
        buffers, old = self.buffers, self.bucket
        layout, tokens = Layout(self.lengths, buffers.where).keep(examples)
        new = Bucket.of(layout.lengths)
        buffers.indices(new).fill(layout.lengths)
        buffers.hidden(new)[: layout.tokens] = buffers.hidden(old).index_select(0, tokens)
        if buffers.collects:
            buffers.pooled(new)[:, : len(examples)] = buffers.pooled(old).index_select(1, layout.send(examples))
        return BufferedState(buffers, new, layout.lengths)


class GraphedStage:
    """A packed stage that runs as graphs. A bucket's is captured when its first batch has run."""

    def __init__(self, stage: PackedStage, buffers: Buffers, continued: bool) -> None:
        self.stage, self.buffers, self.continued = stage, buffers, continued
        self.graphs: dict[Bucket, tuple[torch.cuda.CUDAGraph, Tensor]] = {}
        self.pinned = cache(partial(torch.empty, pin_memory=True))

    def begin(self, tokens: Tokens) -> BufferedState:
        embedder, bucket = self.stage.encoder.embedder, Bucket.of(tokens.lengths)
        positions = embedder.family.positions(embedder.config, tokens.ids, Layout(tokens.lengths, self.buffers.where))
        self.buffers.indices(bucket).fill(tokens.lengths, tokens.ids, tokens.types, positions)
        return BufferedState(self.buffers, bucket, tokens.lengths)

    def run(self, state: BufferedState, leaving: float) -> tuple[Tensor, BufferedState]:
        """The output is on the host, and holds until this stage runs again."""
        if state.bucket in self.graphs:
            graph, output = self.graphs[state.bucket]
            graph.replay()
        else:
            output = self._run_and_capture(state.bucket)
        on_host = self.pinned(output.shape).copy_(output, non_blocking=True)
        torch.cuda.current_stream(self.buffers.where).synchronize()
        return on_host[: len(state.lengths)], state

    def _run_and_capture(self, bucket: Bucket) -> Tensor:
        """The run also makes the buffers and loads the kernels. The capture computes nothing."""
        work = partial(self._work, bucket)
        untried_head = isinstance(self.stage.head, CustomHead) and not self.graphs
        try:
            with refusing_waits() if untried_head else nullcontext():
                output = work()
        except Exception as error:  # of torch, of the driver or of a plugin's head
            raise NotCapturable(describe(error)) from error
        try:
            self.graphs[bucket] = recorder(self.buffers.where).capture(work)
        except Exception as error:
            recover(self.buffers.where)
            raise NotCapturable(f"Its capture failed: {describe(error)}") from error
        return output

    @torch.autocast("cuda", enabled=False)
    def _work(self, bucket: Bucket) -> Tensor:
        """[B, outputs + signals], from the buffers alone. What the next stage needs goes back into them."""
        stage, buffers, indices = self.stage, self.buffers, self.buffers.indices(bucket)
        hidden = buffers.hidden(bucket) if stage.start else stage.encoder.embedder(*indices.inputs)[0]
        pooled = tuple(buffers.pooled(bucket)[: stage.start]) if buffers.collects and stage.start else ()
        # To put off an exit's layer would take a second graph, and a GPU has little to gain by it.
        leaving = 0 if self.continued else 1
        output, state = stage.run(PackedState(hidden, BucketLayout(indices), pooled=pooled), leaving)
        if self.continued:
            buffers.hidden(bucket).copy_(state.hidden)
            if buffers.collects:
                buffers.pooled(bucket)[stage.start : stage.stop] = torch.stack(state.pooled[stage.start :])
        return output


def graphed(stages: list[PackedStage], continued: list[bool]) -> list[GraphedStage]:
    """They share the weights of the eager stages."""
    buffers = {stage.encoder: Buffers(stage.encoder, stage.collects) for stage in stages}
    return [
        GraphedStage(stage, buffers[stage.encoder], goes_on) for stage, goes_on in zip(stages, continued, strict=True)
    ]
