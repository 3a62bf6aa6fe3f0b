"""Parts of a dask graph that are references while a cluster has their values, and else not."""

import uuid
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from xeof.engine.chunks import FOR_CLUSTER, Chunks, regions_of
from xeof.engine.cluster import uploaded
from xeof.engine.kernels import Array
from xeof.engine.resources import cluster_client
from xeof.engine.scratch import PORTABLE

CARRIED_BYTES = 2**20
"""The most that travels in the graph itself, each time it is computed."""


class Switching(Mapping[Any, Any]):
    """A layer with the keys `(name, *place)`, which is settled whenever dask goes through it."""

    def __init__(self, label: str) -> None:
        self.name = f"xeof-{label}-{uuid.uuid4().hex}"
        self.client: Any = None
        self.futures: dict[Any, Any] = {}
        self._graphs: dict[bool, dict[Any, Any]] = {}
        self._latest: dict[Any, Any] = {}

    @abstractmethod
    def spare(self, portable: bool) -> dict[Any, Any]:
        """The graph that needs no cluster. A `portable` one is for a pickle."""

    def is_alive(self) -> bool:
        """Whether the cluster has the values, or can rebuild them. A restart cancels them."""
        running = self.client is not None and self.client.status == "running"
        return running and not {f.status for f in self.futures.values()} & {"cancelled", "error"}

    def is_live(self) -> bool:
        return self.is_alive() and cluster_client() is self.client

    def nodes(self, values: Mapping[Any, Any]) -> dict[Any, Any]:
        from dask.task_spec import DataNode

        return {(self.name, *at): DataNode((self.name, *at), own) for at, own in values.items()}

    def graph(self) -> dict[Any, Any]:
        from dask.task_spec import Alias

        if (live := self.is_live()) not in self._graphs:
            self._graphs[live] = graph = {} if live else self.spare(portable=False)
            for at, future in self.futures.items() if live else ():
                key = (self.name, *at)
                graph[key], graph[future.key] = Alias(key, future.key), future
        self._latest = self._graphs[live]
        return self._latest

    def layers(self) -> Any:
        from dask.highlevelgraph import HighLevelGraph

        return HighLevelGraph({self.name: self}, {self.name: set()})

    def array(self, chunks: Chunks, dtype: DTypeLike) -> Any:
        import dask.array as da

        return da.Array(self.layers(), self.name, chunks, meta=np.empty((0,) * len(chunks), dtype))

    def __getitem__(self, key: Any) -> Any:
        return (self._latest or self.graph())[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.graph())

    def __len__(self) -> int:
        return len(self.graph())

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        # dask pickles the layers for a cluster, and goes through them itself for its own threads.
        with FOR_CLUSTER.set(True):
            return dict, (self.spare(portable=True) if PORTABLE.get() else self.graph(),)


class Carried(Switching):
    """Values of this process, by place. If they are large, a cluster is sent them only once."""

    def __init__(self, label: str, values: Mapping[Any, Any], nbytes: int) -> None:
        super().__init__(label)
        self.given, self.is_large = values, nbytes > CARRIED_BYTES

    def spare(self, portable: bool) -> dict[Any, Any]:
        return self.nodes(self.given)

    def is_live(self) -> bool:
        if not (self.is_large and FOR_CLUSTER.get() and (client := cluster_client())):
            return False
        if not super().is_live():
            futures = uploaded(client, list(self.given.values()))
            self.client, self.futures = client, dict(zip(self.given, futures, strict=True))
            self._graphs.clear()
        return True


def carried(values: Array, chunks: Chunks) -> Any:
    """`da.from_array`, with no copy here, and none in the graphs that go to a cluster.

    The `chunks` are those of the leading axes. dask is not told of others, whose chunks it would
    join anew for every task.
    """
    pairs = zip(np.ndindex(*map(len, chunks)), regions_of(chunks), strict=True)
    layer = Carried("operand", {at: values[region] for at, region in pairs}, values.nbytes)
    return layer.array(chunks, values.dtype)
