"""The shared lock. A test that would hang if it failed runs in a process of its own."""

import os
import threading
from functools import partial

import pytest
from process import WINDOWS, run_python
from racing import together

import nnkit
from nnkit._core.runtime.lock import SharedLock

PREAMBLE = """
        import os, signal, threading, time, numpy as np, nnkit
        from functools import partial
        from nnkit._core.runtime.lock import SharedLock
        from process import ctrl_c_after

        def start(call):
            (thread := threading.Thread(target=call, daemon=True)).start()
            return thread

        def hold(turn):
            "Hold a turn on another thread, and return what ends it."
            began, ended = threading.Event(), threading.Event()
            def wait():
                with turn():
                    began.set()
                    ended.wait()
            start(wait)
            began.wait()
            return ended.set

        def take(turn):
            with turn():
                pass

        lock = SharedLock()
"""


def test_readers_share_it():
    lock, all_inside = SharedLock(), threading.Barrier(3, timeout=60)

    def read():
        with lock.reading():
            all_inside.wait()

    together([read] * 3)


def test_a_writer_is_alone():
    lock, inside, total = SharedLock(), [], [0]

    def use(turn, kind):
        for _ in range(1500):
            with turn():
                inside.append(kind)
                os.getcwd()  # which lets other threads run
                assert inside == ["writer"] if kind == "writer" else "writer" not in inside
                if kind == "writer":
                    total[0] += 1
                inside.remove(kind)

    together([partial(use, lock.reading, "reader"), partial(use, lock.writing, "writer")] * 2)
    assert total == [3000]


def test_nobody_is_starved():
    run_python(
        PREAMBLE
        + """
        def hog(turn, done):
            while not done.is_set():
                with turn():
                    time.sleep(0.002)

        for busy, other in [(lock.reading, lock.writing), (lock.writing, lock.reading)]:
            done = threading.Event()
            hogs = [start(partial(hog, busy, done)) for _ in range(3)]
            for _ in range(10):
                time.sleep(0.001)
                take(other)
            done.set()
            for thread in hogs:
                thread.join()
    """
    )


def test_ctrl_c_ends_any_wait():
    run_python(
        PREAMBLE
        + """
        read, write = lock.reading, lock.writing
        for held, wanted in [(read, write), (write, read), (write, write)]:
            end = hold(held)
            try:
                ctrl_c_after(0.01)
                take(wanted)
                raise SystemExit("it did not wait")
            except KeyboardInterrupt:
                end()
            take(write)
            assert not lock.has_writer()
    """
    )


@pytest.mark.skipif(WINDOWS, reason="it has no alarms")
def test_ctrl_c_at_any_moment_leaves_it_free():
    run_python(
        PREAMBLE
        + """
        for turn in [lock.reading, lock.writing] * 200:
            try:
                ctrl_c_after(np.random.uniform(1e-5, 1e-4))
                while True:
                    take(turn)
            except KeyboardInterrupt:
                take(lock.writing)
    """
    )


def test_a_metric_can_query_its_index_while_an_update_waits():
    run_python(
        PREAMBLE
        + """
        writers = []

        def metric(u, v):
            if u[0] == 9 and not writers:
                writers.append(start(partial(index.insert, [5])))
                while not index._lock.has_writer():
                    time.sleep(0.001)
                assert index.query([4]).indices.tolist() == [1]
            return abs(u - v).sum()

        index = nnkit.BruteForce([[0], [1]], metric=metric)
        assert index.query([9]).indices.tolist() == [1]
        writers[0].join()
        assert index.query([9]).indices.tolist() == [2]
    """
    )


def test_a_metric_cannot_update_its_index():
    indexes = []
    index = nnkit.BruteForce([[0], [1]], metric=lambda u, v: len([x.delete(0) for x in indexes]))
    indexes.append(index)
    with pytest.raises(RuntimeError, match="inside its own query"):
        index.query([0])
    index.delete(1)
    assert index.ids.tolist() == [0]


@pytest.mark.forks
def test_it_is_free_in_a_forked_child():
    run_python(
        PREAMBLE
        + """
        others = [SharedLock(), SharedLock()]
        hold(others[0].reading), hold(others[1].writing)
        with lock.reading():
            child = os.fork()
        if child == 0:
            signal.alarm(60)
            for each in (lock, *others):
                each.update(lambda: (None, []))
                take(each.reading)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    """
    )


@pytest.mark.forks
def test_a_fork_waits_for_the_last_step_of_an_update():
    run_python(
        PREAMBLE
        + """
        began, done = threading.Event(), []
        steps = [began.set, partial(time.sleep, 0.05), partial(done.append, True)]
        start(partial(lock.update, lambda: (None, steps)))
        began.wait()
        if (child := os.fork()) == 0:
            os._exit(not done)
        assert os.waitpid(child, 0)[1] == 0
        lock.update(lambda: (None, []))
    """
    )


@pytest.mark.forks
def test_a_child_forked_amid_updates_has_whole_indexes():
    run_python(
        PREAMBLE
        + """
        X = np.random.default_rng(0).random((20_000, 2))
        ids = np.arange(len(X))
        indexes = [nnkit.BruteForce(X), nnkit.KDTree(X)]

        def churn(index):
            while True:
                index.upsert(X[:1500], ids[:1500])

        for index in indexes:
            start(partial(churn, index))
        for _ in range(12):
            if (child := os.fork()) == 0:
                signal.alarm(60)
                for index in indexes:
                    index.delete(0)
                    assert (np.sort(index.query_radius([0, 0], 2).indices) == ids[1:]).all()
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
        os._exit(0)
    """
    )
