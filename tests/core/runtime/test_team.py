"""Instruction sets, threads, forks, interrupts and progress."""

import platform
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle import assert_same
from process import run_python
from threadpoolctl import threadpool_limits

from nnkit import BruteForce, KDTree, knn, pairwise_distances
from nnkit._core.runtime.team import Team, supported_levels


def test_every_instruction_set_gives_the_same_bits():
    code = """
        import hashlib, numpy as np, nnkit, samples
        nnkit.show_config()
        digest, rng = hashlib.sha256(), np.random.default_rng(0)
        for kind in samples.KINDS.values():
            for (metric, p), d in zip(samples.METRICS, [67, 9, 33, 5, 12, 3, 4, 40, 2, 2]):
                X = kind(rng, (400, d))
                X = samples.places(X, metric) if d == 2 else X.astype(rng.choice(["f4", "f8"]))
                for index_type in (nnkit.BruteForce, nnkit.KDTree):
                    index = index_type(X, metric=metric, p=p)
                    found = index.query(k=6)
                    for part in (*found, index.count_radius(X, found.distances[:, 3])):
                        digest.update(part)
        print(nnkit.BruteForce(X)._engine.LAYOUT, digest.hexdigest())
    """
    outputs = {level: run_python(code, NNKIT_SIMD=level).stdout for level in supported_levels()}
    assert all(f"SIMD: {level} " in output for level, output in outputs.items())
    assert len({output.split()[-1] for output in outputs.values()}) == 1
    if platform.machine() in ("x86_64", "AMD64"):  # where no level can use another's saved codes
        assert len({output.splitlines()[-1] for output in outputs.values()}) == len(outputs)


def test_an_unknown_instruction_set_is_an_error():
    result = run_python("from nnkit import knn", check=False, NNKIT_SIMD="avx9")
    assert "NNKIT_SIMD is 'avx9', but this CPU supports baseline" in result.stderr


def test_the_default_thread_count_honours_limits():
    with threadpool_limits(1, "openmp"):
        assert Team().size() == 1
    assert (
        "Threads: 1 " in run_python("import nnkit; nnkit.show_config()", OMP_NUM_THREADS="1").stdout
    )


def test_a_limit_holds_for_the_first_search():
    result = run_python("""
        import nnkit, threadpoolctl
        with threadpoolctl.threadpool_limits(1):
            nnkit.show_config()
    """)
    assert "Threads: 1 " in result.stdout


@pytest.mark.parametrize("imports", ["sklearn, nnkit", "nnkit, sklearn"])
def test_binding_threads_costs_no_library_any(imports):
    code = f"""
        import {imports}, threadpoolctl
        nnkit.show_config()
        pools = threadpoolctl.ThreadpoolController().select(user_api="openmp")
        print([pool["num_threads"] for pool in pools.info()])
    """
    unbound = run_python(code).stdout
    assert run_python(code, OMP_PROC_BIND="true").stdout == unbound
    assert run_python(code, OMP_PLACES="cores").stdout == unbound


@pytest.mark.forks
def test_a_forked_child_can_search():
    run_python("""
        import os, signal, numpy as np, nnkit
        X = np.random.default_rng(0).random((20_000, 3))
        expected = nnkit.knn(X, k=3, n_jobs=2).indices
        child = os.fork()
        signal.alarm(60)
        assert (nnkit.knn(X, k=3, n_jobs=2).indices == expected).all()
        assert child == 0 or os.waitpid(child, 0)[1] == 0
    """)


@pytest.mark.parametrize("index_type", ["BruteForce", "KDTree"])
@pytest.mark.parametrize("call", ["query(X, 2)", "query(k=2)", "count_radius(X, 4)"])
def test_ctrl_c_stops_a_search_that_would_outlast_the_test(index_type, call):
    run_python(f"""
        import numpy as np, nnkit
        from process import ctrl_c_after
        X = np.random.default_rng(0).random((300_000, 40), np.float32)
        index = nnkit.{index_type}(X, metric="minkowski", p=1.5)
        ctrl_c_after(0.1)
        try:
            index.{call}
        except KeyboardInterrupt:
            assert index.query(X[5]).indices[0] == 5
        else:
            raise SystemExit("not interrupted")
    """)


def test_ctrl_c_stops_a_fit_and_leaves_the_model_unfitted():
    run_python("""
        import numpy as np
        from process import ctrl_c_after
        from nnkit import *
        X = np.random.default_rng(0).random((400_000, 40), np.float32)
        for model in [
            KMeans(3000, n_init=10_000),
            DBSCAN(2, metric="minkowski", p=1.5),
            HDBSCAN(metric="minkowski", metric_params={"p": 1.5}),
            AgglomerativeClustering(linkage="centroid"),
            SpectralClustering(metric="minkowski", p=1.5),
            FastICA(max_iter=10**6, tol=0),
            NMF(5, max_iter=10**6, tol=0),
            TSNE(max_iter=10**6),
            UMAP(n_epochs=10**6),
        ]:
            before = dict(vars(model))
            ctrl_c_after(0.5)
            try:
                model.fit(X)
            except KeyboardInterrupt:
                assert vars(model) == before, model
            else:
                raise SystemExit(f"{model} was not interrupted")
    """)


@pytest.mark.parametrize("index_type", [BruteForce, KDTree])
def test_several_threads_share_an_index(index_type):
    rng = np.random.default_rng(0)
    index, batches = index_type(rng.random((5000, 6))), rng.random((16, 600, 6))
    with ThreadPoolExecutor(4) as pool:
        for Q, found in zip(batches, pool.map(index.query, batches), strict=True):
            assert_same(found, index.query(Q))


@pytest.mark.parametrize(
    "search", [lambda X, **options: knn(X, k=1, **options), pairwise_distances]
)
def test_progress_shows_only_when_asked(search, capsys):
    search(np.eye(50))
    assert capsys.readouterr().err == ""
    search(np.eye(50), verbose=True)
    assert "100%" in capsys.readouterr().err


def test_blas_gets_its_threads_back_after_fits_that_overlap():
    run_python(
        """
        from concurrent.futures import ThreadPoolExecutor
        from threadpoolctl import threadpool_info
        from nnkit._linalg.serial import serial_blas

        def threads():
            return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

        before, first, second = threads(), serial_blas(), serial_blas()
        with ThreadPoolExecutor(1) as other:
            first.__enter__()
            other.submit(second.__enter__).result()
            first.__exit__(None, None, None)
            assert threads() == [1] * len(before)
            other.submit(second.__exit__, None, None, None).result()
        assert threads() == before
        """,
        OPENBLAS_NUM_THREADS="2",
    )
