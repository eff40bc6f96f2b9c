"""The time that a scan takes, in nanoseconds on one core with AVX-512.

Engines are chosen and tuned by models of cost and never by a clock, so that the choice repeats.
"""

# The screen is of no use once its error is this share of the distance to the k-th neighbour.
COARSE_SCREEN = 0.08


def screened_pair_cost(d: int) -> float:
    """Predict the time for one query and one point, through the int8 screen."""
    return 0.07 + 0.0026 * d


def scan_cost(n: int, d: int) -> float:
    """Predict the time for one query in a batch, among n screened points."""
    return 2500 + 6 * d + n * screened_pair_cost(d)
