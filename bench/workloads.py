"""Every workload, by name."""

from bench import (
    approximate,
    bits,
    clusters,
    kmeans,
    matrices,
    metrics,
    missing,
    outliers,
    ported,
    reduction,
    search,
    spatial,
    text,
    text_methods,
)

WORKLOADS = {
    workload.name: workload
    for family in (
        search,
        spatial,
        matrices,
        metrics,
        bits,
        approximate,
        outliers,
        missing,
        ported,
        kmeans,
        clusters,
        reduction,
        text,
        text_methods,
    )
    for workload in family.WORKLOADS
}
