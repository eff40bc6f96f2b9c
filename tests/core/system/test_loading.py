import sys

import pytest
from process import run_python


@pytest.mark.skipif(sys.platform == "linux", reason="its wheels have GNU's OpenMP")
def test_a_second_copy_of_openmp_does_not_end_the_process(tmp_path, monkeypatch):
    monkeypatch.delenv("KMP_DUPLICATE_LIB_OK")
    run_python(f"""
        import ctypes, shutil, numpy as np, nnkit, threadpoolctl
        X = np.random.default_rng(0).random((20_000, 3))
        expected = nnkit.knn(X, k=3).indices
        for pool in threadpoolctl.ThreadpoolController().select(prefix="libomp").info():
            copy = shutil.copy(pool["filepath"], {str(tmp_path / "copy.dll")!r})
            ctypes.CDLL(copy).omp_get_max_threads()
        assert (nnkit.knn(X, k=3).indices == expected).all()
    """)
