"""Every workload, by name."""

from bench import (
    approximate,
    bits,
    clusters,
    kmeans,
    matrices,
    outliers,
    ported,
    reduction,
    search,
    text,
)

WORKLOADS = {
    workload.name: workload
    for family in (
        search,
        matrices,
        bits,
        approximate,
        outliers,
        ported,
        kmeans,
        clusters,
        reduction,
        text,
    )
    for workload in family.WORKLOADS
}
