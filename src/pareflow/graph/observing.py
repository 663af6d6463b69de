"""Running a model on photographs, several at once, and summarising the tensors of each run."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any, TypeVar

import numpy as np
from onnx import ModelProto

from pareflow.arrays import Array
from pareflow.graph.feed import Feed
from pareflow.graph.nodes import rebuilt
from pareflow.graph.sessions import open_session

Summary = TypeVar("Summary")
_MOST_WORKERS = 4  # as each holds a run's tensors


def observe(
    model: ModelProto,
    names: Sequence[str],
    images: Iterable[Array],
    threads: int,
    summarise: Callable[[list[Any], np.random.Generator], Summary],
    *,
    simulated: bool = False,
    trimmed: bool = False,
) -> Iterator[Summary]:
    """A summary of these tensors for each batch, in order, and the same for any `threads`.

    NumPy's part takes about as long as the model's, and one run cannot spread it over the cores.
    """
    feed, workers, images = Feed.of(model), min(threads, _MOST_WORKERS), iter(images)
    exposed = rebuilt(model, model.graph.node, outputs=names)
    session = open_session(exposed, threads - workers + 1, simulated=simulated)

    def run(number: int, batch: list[Array]) -> Summary:
        (tensors,) = feed.run(session, batch, trimmed=trimmed)
        return summarise(tensors, np.random.default_rng(number))

    with ThreadPoolExecutor(workers) as pool:
        pending = deque[Future[Summary]]()
        for job in enumerate(iter(lambda: list(islice(images, feed.batch)), [])):
            pending.append(pool.submit(run, *job))
            if len(pending) > workers:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
