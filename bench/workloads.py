"""Every workload, by name."""

from bench import approximate, clusters, kmeans, matrices, outliers, reduction, search, text

WORKLOADS = {
    workload.name: workload
    for family in (search, matrices, approximate, outliers, kmeans, clusters, reduction, text)
    for workload in family.WORKLOADS
}
