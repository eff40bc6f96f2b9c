"""Ctrl-C, at a chosen step of any call, reaches the caller and leaves nothing half done."""

import copy
import inspect
import itertools
import sys
from functools import partial

import numpy as np
import pytest
from entry_points import CALLS, ESTIMATORS, FORMS, approximate, crowd, labels, three_blobs
from models import outcome
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone

import nnkit

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X = three_blobs(90)


def run_until(stop, call):
    """Make a call, with Ctrl-C at the start of its `stop`-th function of nnkit's. Count those."""
    steps = itertools.count()

    def watch(frame, event, _):
        is_ours = event == "call" and frame.f_globals.get("__name__", "").startswith("nnkit")
        # A generator may be resumed only to be dropped, and then Python ignores what it raises.
        if is_ours and not frame.f_code.co_flags & inspect.CO_GENERATOR and next(steps) == stop:
            raise KeyboardInterrupt

    sys.setprofile(watch)
    try:
        call()
    finally:
        sys.setprofile(None)
    return next(steps)


def interruptions(make, use, n_stops):
    """Yield objects whose use was interrupted, each at a later step."""
    n_steps = run_until(None, partial(use, make()))
    for stop in np.unique(np.linspace(0, n_steps - 1, n_stops, dtype=int)):
        item = make()
        with pytest.raises(KeyboardInterrupt):
            run_until(stop, partial(use, item))
        yield item


@pytest.mark.parametrize("name", CALLS | FORMS)
def test_the_next_call_gets_the_usual_answer(name):
    call = (CALLS | FORMS)[name]
    expected = call(X)
    assert list(interruptions(lambda: X, call, 5))
    assert_array_equal(call(X), expected)


FITS = [(x, name) for x in ESTIMATORS for name in ("fit", "partial_fit") if hasattr(x, name)]


@pytest.mark.parametrize(("template", "method"), FITS, ids=str)
def test_a_model_keeps_its_last_fit(template, method):
    fitted, other = clone(template).fit(X, labels(X)), 9 - X[:60]
    expected = outcome(fitted, X)
    for model in interruptions(
        lambda: copy.deepcopy(fitted), lambda x: getattr(x, method)(other, labels(other)), 12
    ):
        assert_array_equal(outcome(model, X), expected)


INDEXES = {
    "scan": lambda: nnkit.BruteForce(np.float16(X), metric="inner_product"),
    "sparse": lambda: nnkit.BruteForce(sparse.csr_array(X), metric="cosine"),
    "bits": lambda: nnkit.BruteForce(X % 0.5 < 0.25, metric="jaccard"),
    "mixed": lambda: nnkit.BruteForce(X, metric="gower"),
    "box": lambda: nnkit.KDTree(X, metric_params={"boxsize": 3}, leaf_size=4),
    "cells": lambda: approximate(nnkit.IVFIndex, crowd(7000, 16)),
}
UPDATES = {
    "insert": lambda index, rows: index.insert(rows, 10**6 - np.arange(20)),
    "upsert": lambda index, rows: index.upsert(rows, np.arange(80, 100)),
    "delete": lambda index, rows: index.delete(np.arange(20)),
}


@pytest.mark.parametrize("kind", INDEXES)
def test_an_update_is_whole_or_undone(kind):
    first = INDEXES[kind]()
    rows = first.get(np.arange(20))

    def content(index):
        return index.next_id, index.ids.tobytes(), index.query(rows, 3).indices.tobytes()

    for update in UPDATES.values():
        update(done := copy.copy(first), rows)
        ends = content(first), content(done)
        for index in interruptions(lambda: copy.copy(first), lambda x, f=update: f(x, rows), 20):
            assert content(index) in ends
            index.insert(rows)  # which would wait for ever if the lock were still held
