"""DBSCAN's core points and their clusters, among sparse rows. Hits are used at once."""

import numpy as np

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from nnkit._core.metric.distance cimport outer_key
from nnkit._core.runtime.sets cimport find, join
from nnkit._core.runtime.team cimport Team
from nnkit._core.sparse.postings cimport Postings
from nnkit._core.sparse.scan cimport Candidate, QueryGroup, SparseScan

from nnkit._core.runtime.arrays import ramp, to_roots


cdef class RadiusScan(SparseScan):
    cdef double eps

    cdef int search(self, Postings postings, double eps, Team team) except -1:
        self.eps = eps
        self.bind(postings, None, team)
        return self.run(team)

    cdef void begin(self, QueryGroup* group) noexcept nogil:
        cdef Py_ssize_t lane
        for lane in range(group.n_queries):
            group.bounds[lane] = outer_key(&self.metric, self.eps)


@cython.final
cdef class SparseCores(RadiusScan):
    cdef const int64_t[::1] weights
    cdef int64_t[::1] missing

    cdef void consider(self, QueryGroup* group, const Candidate* pair) noexcept nogil:
        if self.is_within(pair, self.eps):
            self.missing[pair.query] -= self.weights[pair.point]
            if self.missing[pair.query] <= 0:
                group.bounds[pair.lane] = -INFINITY


@cython.final
cdef class SparseLinks(RadiusScan):
    cdef int64_t* parents

    cdef void consider(self, QueryGroup* group, const Candidate* pair) noexcept nogil:
        if (find(self.parents, pair.query) != find(self.parents, pair.point)
                and self.is_within(pair, self.eps)):
            join(self.parents, pair.query, pair.point)


def find_cores(Postings postings, double eps, weights, int64_t needed, Team team,
               bint verbose=False):
    """Return an (n,) mask of the points with `needed` of the (n,) `weights` within eps."""
    cdef SparseCores job = SparseCores()
    job.weights, job.label = weights, "core points" if verbose else None
    job.missing = missing = np.full(len(weights), needed, dtype=np.int64)
    job.search(postings, eps, team)
    return missing <= 0


def link_cores(Postings postings, double eps, Team team, bint verbose=False):
    """Return the (n,) least row of each row's cluster, for n core points."""
    parents = ramp(postings.rows.csr.n, team)
    cdef SparseLinks job = SparseLinks()
    job.hold_array(&job.parents, parents)
    job.later_only, job.label = True, "clusters" if verbose else None
    job.search(postings, eps, team)
    return to_roots(parents, team)
