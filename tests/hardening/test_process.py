"""Every entry point is a good citizen: under forks, threads and a shortage of memory."""

import os
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from entry_points import EVERY_CALL, three_blobs
from numpy.testing import assert_array_equal
from process import SANITIZED, run_python

import nnkit

needs_linux = pytest.mark.skipif(
    sys.platform != "linux" or SANITIZED, reason="needs Linux's accounts of memory"
)
PREAMBLE = """
        import gc, itertools, os, signal, sys, warnings, numpy as np, nnkit
        from entry_points import EVERY_CALL, three_blobs
        warnings.simplefilter("ignore")
"""


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_threads_that_all_work_at_once_get_the_usual_answers():
    X, calls = three_blobs(600, 9), [call for call in EVERY_CALL.values() for _ in range(3)]
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda call: call(X), calls))
    for i, call in enumerate(EVERY_CALL.values()):
        assert_array_equal(answers[3 * i : 3 * i + 3], [call(X)] * 3)


@pytest.mark.forks
def test_a_forked_child_gets_the_usual_answers():
    run_python(
        PREAMBLE
        + """
        X = three_blobs(1500, 9)
        expected = [call(X) for call in EVERY_CALL.values()]
        if child := os.fork():
            assert os.waitpid(child, 0)[1] == 0
        else:
            signal.alarm(250)
            assert all(map(np.array_equal, (call(X) for call in EVERY_CALL.values()), expected))
    """
    )


@needs_linux
def test_nothing_leaks():
    run_python(
        PREAMBLE
        + """
        import ctypes

        class Heap(ctypes.Structure):
            _fields_ = [("counts", ctypes.c_size_t * 10)]

        mallinfo = ctypes.CDLL(None).mallinfo2
        mallinfo.restype = Heap

        def held(call, X, n):
            for _ in range(n):
                call(X)
            sys._clear_type_cache()  # it keeps the names that SciPy builds for getattr
            gc.collect()
            counts = mallinfo().counts
            return counts[4] + counts[7]  # mapped, and in use

        X = three_blobs(300, 9)
        gc.freeze()
        for name, call in EVERY_CALL.items():
            sizes = (held(call, X, n) for n in range(2, 60))  # caches fill up, but a leak goes on
            assert any(after - before < 100 for before, after in itertools.pairwise(sizes)), name
            assert sys.getrefcount(X) == 2, name
    """,
        # A free-threaded build must keep its objects in its own heap, so there only buffers count.
        PYTHONMALLOC="default" if sysconfig.get_config_var("Py_GIL_DISABLED") else "malloc",
    )


def run_short_of_memory(code):
    """Run code in a fresh process, whose heap has no spare room, with `until_it_fits` defined."""
    helper = """
        from process import limit_memory

        np.setbufsize(64)  # NumPy crashes if it is refused a ufunc's buffer, so keep those tiny

        def spare_room():
            # What earlier calls left free in the heap would be had under any limit.
            blocks = [None] * 20_000
            limit_memory(0)
            try:
                for i in range(len(blocks)):
                    blocks[i] = np.empty(30_000, np.uint8)
            except MemoryError:
                blocks[max(i - 1, 0)] = None  # for lifting the limit
            limit_memory(None)
            return blocks

        def until_it_fits(call, growth=1.7):
            taken = spare_room()
            for n_refused in range(200):
                limit_memory(int(200_000 * growth**n_refused))
                try:
                    return call(), n_refused
                except MemoryError:
                    pass
                finally:
                    limit_memory(None)
    """
    # The threshold makes freed memory go back to the system, and so count again.
    run_python(PREAMBLE + helper + code, MALLOC_MMAP_THRESHOLD_="65536")


@needs_linux
def test_a_shortage_of_memory_is_a_memory_error():
    run_short_of_memory("""
        X, total = three_blobs(2500, 24), 0
        for name, call in EVERY_CALL.items():
            expected = call(X)
            found, n_refused = until_it_fits(lambda: call(X))
            assert np.array_equal(found, expected), name
            total += n_refused
        assert total > len(EVERY_CALL)
    """)


@needs_linux
def test_choose_k_survives_every_shortage_of_memory():
    # Threaded OpenBLAS ends the process if it is refused half a megabyte. Small steps find that.
    run_short_of_memory("""
        X = three_blobs(1000, 24)
        expected = EVERY_CALL["choose_k"](X)
        found, n_refused = until_it_fits(lambda: EVERY_CALL["choose_k"](X), growth=1.05)
        assert n_refused and np.array_equal(found, expected)
    """)


@needs_linux
@pytest.mark.parametrize("kind", ["BruteForce", "IVFIndex", "KDTree", "LSHIndex"])
def test_an_update_that_is_short_of_memory_loses_nothing(kind):
    run_short_of_memory(f"""
        X, more = three_blobs(2500, 24), three_blobs(40_000, 24) + 9
        index = nnkit.{kind}(X)
        index.query(X)
        ids, n_refused = until_it_fits(lambda: index.insert(more))
        assert n_refused and ids[0] == len(X) and len(index) == len(X) + len(more)
        until_it_fits(lambda: index.delete(ids))
        assert index.query(X).distances.max() == 0 and len(index) == len(X)
    """)


@pytest.mark.skipif("NNKIT_HUGE" not in os.environ, reason="takes 14 GB: set NNKIT_HUGE")
def test_data_of_more_than_2_to_the_31_elements():
    d = 600
    n, rng = 2**31 // d + 1000, np.random.default_rng(0)
    X = np.zeros((n, d), np.float32)
    X[:, 0] = np.arange(n) % 1000 + 9
    X[-40:] = rng.random((40, d))
    for Q in (X[-40:], X[-1:]):
        found, expected = nnkit.knn(X, Q, k=3), nnkit.knn(X[-40:], Q, k=3)
        assert_array_equal(found, (expected.distances, expected.indices + n - 40))
