"""Every workload, by name."""

from bench import approximate, clusters, kmeans, matrices, outliers, reduction, search

WORKLOADS = {
    workload.name: workload
    for family in (search, matrices, approximate, outliers, kmeans, clusters, reduction)
    for workload in family.WORKLOADS
}
