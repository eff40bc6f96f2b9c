import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from nnkit._core.linalg.products import padded, product
from nnkit._core.runtime.team import Team


@given(
    st.integers(0, 130),
    st.sampled_from([0, 1, 7, 97, 5000]),
    st.integers(1, 70),
    st.sampled_from([np.float32, np.float64]),
    st.sampled_from("CF"),
)
def test_products_of_small_integers_are_exact(n, depth, width, dtype, order):
    rng = np.random.default_rng(n)
    a, b = rng.integers(-9, 9, (n, depth)), rng.integers(-9, 9, (depth, width))
    found = product(a.astype(dtype, order), padded(b, dtype), Team(2))
    np.testing.assert_array_equal(found, a @ b)
