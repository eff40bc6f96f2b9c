"""Checks on everything that is not a table of points."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from itertools import islice
from numbers import Integral, Real
from typing import Any

import numpy as np

from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles
from nnkit._validation._errors import WrongTypeError
from nnkit._validation._numbers import as_floats, first_true, place

_MOST_CANDIDATES = 100_000


def check_integer(value: Any, name: str) -> int:
    """Validate an integer."""
    if type(value) is int:
        return value
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise WrongTypeError(f"{name} must be an integer, not {value!r}.")
    return int(value)


def check_count(value: Any, name: str, most: int | None = None) -> int:
    """Validate a positive integer."""
    count = check_integer(value, name)
    if count < 1:
        raise ValueError(f"{name} must be at least 1, not {count}.")
    if most is not None and count > most:
        raise ValueError(f"{name} must be at most {most}, not {count}.")
    return count


def check_candidates(values: Iterable[Any], name: str) -> list[int]:
    """Validate positive integers to choose among, and return the distinct ones ascending."""
    listed = list(islice(values, _MOST_CANDIDATES + 1))
    if len(listed) > _MOST_CANDIDATES:
        raise ValueError(f"{name} must hold at most {_MOST_CANDIDATES:,} candidates.")
    return sorted({check_count(value, name) for value in listed})


def check_real(value: Any, name: str, least: float) -> float:
    """Validate a number from `least` up to and including infinity."""
    if type(value) is not float and (isinstance(value, bool) or not isinstance(value, Real)):
        raise WrongTypeError(f"{name} must be a number, not {value!r}.")
    if math.isnan(value):
        raise ValueError(f"{name} must be a number, not nan.")
    if float(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}.")
    return float(value)


def check_share(value: Any, name: str) -> float:
    """Validate a number from 0 to 1."""
    share = check_real(value, name, 0)
    if share > 1:
        raise ValueError(f"{name} must be at most 1, not {value}.")
    return share


def check_recall(value: Any) -> float:
    """Validate a `target_recall`."""
    if not 0 < check_real(value, "target_recall", 0) <= 1:
        raise ValueError(f"target_recall must be above 0 and at most 1, not {value}.")
    return float(value)


def check_positive(value: Any, name: str, least: float = 0, most: float = np.inf) -> float:
    """Validate a number that is above 0, and within these limits."""
    number = check_real(value, name, -np.inf)
    if number <= 0:
        raise ValueError(f"{name} must be above 0, not {value}.")
    if not least <= number <= most:
        raise ValueError(f"{name} must be from {least:g} to {most:g}, not {value}.")
    return number


def check_choice(value: Any, name: str, choices: Collection[str]) -> str:
    """Validate the name of an option."""
    if not isinstance(value, str) or value not in choices:
        error = ValueError if isinstance(value, str) else WrongTypeError
        raise error(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def check_flag(value: Any, name: str) -> bool:
    """Validate a switch."""
    if not isinstance(value, bool | np.bool):
        raise WrongTypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def check_team(n_jobs: Any, name: str = "n_jobs") -> Team:
    """Validate `n_jobs`, and return the threads that it allows."""
    count = -1 if n_jobs is None else check_integer(n_jobs, name)
    if count == 0:
        raise ValueError(f"{name} must not be 0: give a number of threads, or None for all cores.")
    return Team(max(-(2**31), min(count, 2**31)))


def check_radii(r: Any, n_queries: int, least: float = 0) -> Doubles:
    """Validate a radius for all queries or one for each, and return one for each."""
    if isinstance(r, float) and r >= least:  # the rest costs more than a small search
        return np.ndarray(n_queries, np.float64, np.array([r]), 0, (0,))
    radii = np.array(as_floats(r, "r")[0], dtype=np.float64)
    if radii.shape not in ((), (n_queries,)):
        raise ValueError(
            f"r must be one number or one for each of the {n_queries} queries, "
            f"but has shape {radii.shape}."
        )
    if not (radii >= least).all():
        position = first_true(~(radii >= least))
        raise ValueError(f"r must be at least {least}, but is {radii[position]}{place(position)}.")
    return np.broadcast_to(radii, n_queries)


def broadcast_radii(r: Any, shape: tuple[int, ...], n_queries: int) -> Doubles:
    """Do as `check_radii` does, for radii that broadcast to an array of queries of this shape."""
    if type(r) is int:
        r = float(r)
    elif not isinstance(r, float) and (r := as_floats(r, "r")[0]).ndim:
        try:
            r = np.broadcast_to(r, shape or 1).reshape(-1)
        except ValueError:
            raise ValueError(f"r must broadcast to shape {shape}, but has {r.shape}.") from None
    return check_radii(r, n_queries)


def check_seed(random_state: Any) -> int:
    """Validate `random_state`, and return a seed: itself if it is one, or else a draw from it."""
    if random_state is None:
        random_state = np.random.default_rng()
    if isinstance(random_state, np.random.Generator | np.random.RandomState):
        return int.from_bytes(random_state.bytes(8), "little")
    if isinstance(random_state, bool) or not isinstance(random_state, Integral):
        raise WrongTypeError(
            f"random_state must be None, an int, a Generator or RandomState, not {random_state!r}."
        )
    if int(random_state) < 0:
        raise ValueError(f"random_state must be at least 0, not {random_state}.")
    return int(random_state)
