"""What a call in the sweep is, and the usual ways to make one.

A `path` such as "cluster.KMeans" names the same thing in nnkit and in its peer.
"""

import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

from bench.sweep.tables import Table
from bench.workload import Run

Prepare = Callable[[int], Run]
"""Given a seed, does the untimed work and returns the timed part."""

Loss = Callable[[Any, int], float]
"""Given what the timed part returned and the seed, says how poor it is: 0 at best."""


@dataclass(frozen=True)
class Call:
    """One job, as nnkit and a peer do it. Where answers may differ, `loss` compares them."""

    name: str
    ours: Prepare
    theirs: Prepare
    loss: Loss | None = None


@dataclass(frozen=True)
class Holding:
    """As a setting: the radius within which a typical row has this many others."""

    n_within: int

    def __repr__(self) -> str:
        return f"<{self.n_within} rows>"


def paired(
    name: str,
    path: str,
    prepare: Callable[[Any, int], Run],
    peer: str = "sklearn",
    loss: Loss | None = None,
) -> Call:
    """Pair nnkit's and a peer's thing at `path`. `prepare` takes that thing and the seed."""
    module, _, attribute = path.rpartition(".")

    def side(library: str) -> Prepare:
        home = f"{library}.{module}" if module else library
        return lambda seed: prepare(getattr(import_module(home), attribute), seed)

    return Call(name, side("nnkit"), side(peer), loss)


def written(path: str, settings: dict) -> str:
    """Return a call as a user would write it, less its seed."""
    shown = (f"{key}={value!r}" for key, value in settings.items() if key != "random_state")
    return f"{path.rpartition('.')[2]}({', '.join(shown)})"


def resolved(settings: dict, table: Table, seed: int) -> dict:
    """Return settings with a number for each `Holding`."""
    metric = settings.get("metric", "euclidean")
    return {
        key: table.radius(seed, value.n_within, metric) if isinstance(value, Holding) else value
        for key, value in settings.items()
    }


def function(
    path: str, table: Table, m: int | None = None, peer: str = "sklearn", **settings: Any
) -> Call:
    """Call a function on a table, or on `m` other rows and the table."""

    def prepare(call: Callable, seed: int) -> Run:
        others = [] if m is None else [table.others(seed, m)]
        return partial(call, *others, table.rows(seed), **resolved(settings, table, seed))

    rows = "" if m is None else f"{m:,} and "
    return paired(f"{written(path, settings)}: {rows}{table}", path, prepare, peer)


@dataclass(frozen=True)
class Model:
    """An estimator, its settings and the table that it is fitted to, with the groups as targets."""

    path: str
    table: Table
    settings: dict
    peer: str = "sklearn"

    def fit(self, method: str = "fit", loss: Loss | None = None) -> Call:
        """Fit a new estimator, by this method."""
        return self._call(method, partial(self._fitting, method=method), loss)

    def use(self, method: str, *sizes: int) -> Iterator[Call]:
        """Call a method of the fitted estimator, on each of these numbers of new rows."""

        def prepare(cls: type, seed: int, m: int) -> Run:
            return partial(getattr(self._fitting(cls, seed)(), method), self.table.others(seed, m))

        return (self._call(f"{method} of {m:,}", partial(prepare, m=m)) for m in sizes)

    def fit_and_use(self, method: str, m: int) -> Call:
        """Fit, and then call a method on `m` new rows."""

        def prepare(cls: type, seed: int) -> Run:
            fit, Q = self._fitting(cls, seed), self.table.others(seed, m)
            return lambda: getattr(fit(), method)(Q)

        return self._call(f"fit and {method} of {m:,}", prepare)

    def load_and_use(self, method: str, m: int = 1) -> Call:
        """Unpickle the fitted estimator, and then call a method on `m` new rows."""

        def prepare(cls: type, seed: int) -> Run:
            stored, Q = pickle.dumps(self._fitting(cls, seed)()), self.table.others(seed, m)
            return lambda: getattr(pickle.loads(stored), method)(Q)

        return self._call(f"unpickle and {method} of {m:,}", prepare)

    def _fitting(self, cls: type, seed: int, method: str = "fit") -> Run:
        X, y = self.table.rows(seed), self.table.groups()
        settings = resolved(self.settings, self.table, seed)
        return lambda: getattr(cls(**settings), method)(X, y)

    def _call(self, action: str, prepare: Callable, loss: Loss | None = None) -> Call:
        name = f"{written(self.path, self.settings)}, {action}: {self.table}"
        return paired(name, self.path, prepare, self.peer, loss)
