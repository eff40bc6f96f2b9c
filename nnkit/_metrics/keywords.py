"""A metric's parameters given as keywords, as scikit-learn's and SciPy's functions take them."""

from typing import Any

from nnkit._metrics.parameters import MetricParams, given_params
from nnkit._metrics.table import main_name
from nnkit._validation import check_flag


def read_keywords(
    metric: Any, params: MetricParams, keywords: dict[str, Any]
) -> tuple[Any, MetricParams]:
    """Return the metric and its `metric_params`, with these keywords among them."""
    if not keywords:
        return metric, params
    params = given_params(params, keeps_none=True)
    if twice := params.keys() & keywords.keys():
        raise ValueError(f"{min(twice)} is given both as a keyword and in metric_params.")
    params |= keywords
    if main_name(metric) == "euclidean" and check_flag(params.pop("squared", False), "squared"):
        metric = "sqeuclidean"
    return metric, params
