"""What a workload is."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()

Run = Callable[[], Any]
Contender = Callable[..., Iterable[Run]]
"""Given the inputs, does the untimed work and yields the timed part, once for each setting.

It imports its library when called, so that each contender's process holds only its own.
"""


@dataclass(frozen=True)
class Workload:
    """A job, how each library does it, and the lead over the fastest peer that is sought.

    `judge` takes the inputs and returns a function that scores an answer. A contender counts
    only if it scores at least `least_score`. `answer` makes something that can be pickled from
    what the timed part returned and the inputs.
    """

    name: str
    summary: str
    target: float
    inputs: Callable[[np.random.Generator], tuple]
    contenders: dict[str, Contender]
    judge: Callable[..., Callable[[Any], float]]
    least_score: float = 1
    answer: Callable[..., Any] = lambda result, *inputs: result

    def load(self) -> tuple:
        """Return the inputs, which are the same every time."""
        return self.inputs(np.random.default_rng(0))


def estimator(module: str, name: str, method: str, *variants: dict) -> Contender:
    """Call a method of a class on X, with the workload's settings and each variant's."""

    def prepare(X: np.ndarray, settings: dict) -> Iterator[Run]:
        cls = getattr(import_module(module), name)
        for variant in variants or [{}]:
            yield partial(getattr(cls(**{**settings, **variant}), method), X)

    return prepare


def both(contender: Callable[..., Contender], module: str, *args: str) -> dict[str, Contender]:
    """Enter one contender twice: on nnkit, and on this module of scikit-learn."""
    return {"nnkit": contender("nnkit", *args), "scikit-learn": contender(module, *args)}
