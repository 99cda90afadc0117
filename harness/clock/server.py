"""A server under load: Poisson arrivals into a dynamic batcher, with queueing in every request's time.

Each batch really runs, and the server's clock moves on by the time that it took. Only the waits for an arrival are
skipped, which lets several servers take turns on one device.
"""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from harness.device import undisturbed
from harness.progress import track
from reports.samples import latency
from reports.timings import Load

REQUESTS_PER_TURN = 8
RESOLUTION = 1.05
LOWEST_LOAD = 2**-14
"""A share of the capacity at which requests all but never meet, even on a GPU."""
Timed = Callable[[np.ndarray], float]
"""Answers a batch of rows, and gives the seconds that it took."""
K = TypeVar("K")


@dataclass(frozen=True)
class Traffic:
    """The requests that every server gets, at whatever rate."""

    rows: np.ndarray
    arrivals: np.ndarray
    """In seconds, at one request a second."""
    max_batch: int

    @classmethod
    def draw(cls, rows: np.ndarray, requests: int, max_batch: int) -> "Traffic":
        """Sorted uniform times are a Poisson process of known count, whose rate is then exactly the nominal one."""
        draw = np.random.default_rng(0)
        shuffled = draw.permutation(np.resize(draw.permutation(rows), requests))
        return cls(shuffled, np.sort(draw.uniform(0, requests, requests)), max_batch)


@dataclass(eq=False)
class Server:
    """One worker that, whenever it is free, takes all the requests that are waiting, up to the largest batch."""

    run: Timed
    traffic: Traffic
    rate: float
    p99_limit: float = np.inf
    """In seconds. The trial ends as soon as it can no longer hold this."""
    now: float = 0.0
    batches: int = 0
    seconds: list[float] = field(default_factory=list)
    """From arrival to answer, for each request that has been answered."""

    @property
    def holds(self) -> bool:
        """Whether at most one in a hundred of all the requests has been late."""
        late = sum(taken > self.p99_limit for taken in self.seconds)
        return late <= len(self.traffic.rows) // 100

    def serve(self, requests: int) -> None:
        """Go on until at least that many have been answered."""
        arrivals = self.traffic.arrivals / self.rate
        while len(self.seconds) < min(requests, len(arrivals)):
            start = len(self.seconds)
            self.now = max(self.now, arrivals[start])
            arrived = int(arrivals.searchsorted(self.now, "right"))
            stop = min(arrived, start + self.traffic.max_batch)
            self.now += self.run(self.traffic.rows[start:stop])
            self.seconds += (self.now - arrivals[start:stop]).tolist()
            self.batches += 1

    def record(self) -> Load:
        return Load(
            rate_per_s=self.rate,
            latency=latency(np.array(self.seconds)),
            mean_batch=len(self.seconds) / self.batches,
            seconds=self.seconds,
        )


def trial(servers: Sequence[Server], traffic: Traffic, title: str) -> None:
    """Serve all the traffic, in turns."""
    shuffler = random.Random(0)
    with undisturbed():
        for served in track(range(0, len(traffic.rows), REQUESTS_PER_TURN), title):
            for server in shuffler.sample(servers, len(servers)):
                if server.holds:
                    server.serve(served + REQUESTS_PER_TURN)


def capacities(workers: Mapping[K, Timed], traffic: Traffic, title: str) -> dict[K, float]:
    """Requests per second when all are waiting from the start. Unlike offline batches, a server's are not sorted."""
    servers = {key: Server(run, traffic, np.inf) for key, run in workers.items()}
    trial(list(servers.values()), traffic, title)
    return {key: len(server.seconds) / server.now for key, server in servers.items() if server.now}


def highest_rates(
    workers: Mapping[K, Timed], capacity: Mapping[K, float], traffic: Traffic, p99_seconds: float, title: str
) -> dict[K, float]:
    """For each, the highest rate at which a trial held the p99, by bisection; 0 if none did.

    The search stays below the capacity: above it the queue grows for ever, though a trial may end before that shows.
    """
    held, failed = dict.fromkeys(capacity, 0.0), dict(capacity)

    def is_open(key: K) -> bool:
        return failed[key] > RESOLUTION * held[key] and failed[key] > LOWEST_LOAD * capacity[key]

    while keys := list(filter(is_open, capacity)):
        servers = {key: Server(workers[key], traffic, (held[key] + failed[key]) / 2, p99_seconds) for key in keys}
        trial(list(servers.values()), traffic, title)
        for key, server in servers.items():
            if server.holds:
                held[key] = server.rate
            else:
                failed[key] = server.rate
    return held
