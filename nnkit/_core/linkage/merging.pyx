"""The order of merges in agglomerative clustering (Murtagh 1983; Müllner 2011).

A subclass says which cluster is nearest to another, and how two become one. The merged cluster
keeps the number of the larger.
"""

import numpy as np

from libc.stdint cimport INT64_MAX, int64_t

from nnkit._core.runtime.matrix cimport assign, value
from nnkit._core.runtime.order cimport sift_down
from nnkit._core.runtime.team cimport Arena, Team

cdef enum:
    # Rounds go on while a merge costs, on average, at most this many searches. Passing over
    # IDLE_CLUSTERS counts as one.
    SEARCHES_PER_MERGE = 16
    IDLE_CLUSTERS = 64

# The share of its centres that must remain in a search structure, before it is built again.
cdef double LEAST_LIVE = 0.6


cdef class Clusters(Arena):
    """Clusters of these (n,) sizes, which end as one.

    The (n - 1, 2) `ends` and the (n - 1,) `costs` list the merges.
    """

    def __init__(self, sizes):
        self.n, self.sizes = len(sizes), np.array(sizes, dtype=np.float64)
        self.merged = self.ends = np.empty((self.n - 1, 2), dtype=np.int64)
        self.merge_costs = self.costs = np.empty(self.n - 1)
        self.gaps, self.reached = np.zeros((2, self.n))
        self.nearest, self.changed = np.zeros((2, self.n), dtype=np.int64)
        self.searched = np.full(self.n, -1, dtype=np.int64)

    cdef int search(self, const int64_t* clusters, Py_ssize_t n) except -1:
        """Set `nearest` and `gaps` for these clusters."""
        raise NotImplementedError

    cdef int absorb(self, int64_t a, int64_t b) except -1:
        """Make a into the union of a and b. `sizes` and `n_merged` are still as before."""
        raise NotImplementedError

    cdef int look(self, const int64_t* clusters, Py_ssize_t n) except -1:
        cdef Py_ssize_t i
        for i in range(n):
            self.searched[clusters[i]] = self.n_merged
        return self.search(clusters, n)

    cdef bint knows_nearest(self, int64_t a) noexcept:
        return max(self.changed[a], self.changed[self.nearest[a]]) <= self.searched[a]

    cdef int64_t merge(self, int64_t a, int64_t b, double cost) except -1:
        if self.sizes[b] > self.sizes[a]:
            a, b = b, a
        self.absorb(a, b)
        self.merged[self.n_merged, 0], self.merged[self.n_merged, 1] = a, b
        self.merge_costs[self.n_merged] = self.reached[a] = cost
        self.n_merged += 1
        self.sizes[a] += self.sizes[b]
        self.changed[a], self.changed[b] = self.n_merged, INT64_MAX
        return a

    def merge_mutual(self):
        """Merge clusters that are each other's nearest, to be sorted by cost afterwards.

        That is right if no union is nearer to a third cluster than both its parts were.
        """
        cdef int64_t[::1] live = np.arange(self.n, dtype=np.int64), listed = np.array(live)
        cdef Py_ssize_t i, a, b, n_live = self.n, n_listed = self.n, effort = 0
        cdef const int64_t* nearest = &self.nearest[0]
        cdef const int64_t* changed = &self.changed[0]
        cdef const double* gaps = &self.gaps[0]
        while n_live > 1 and effort <= SEARCHES_PER_MERGE * self.n_merged + 2 * self.n:
            effort += n_listed + n_live // IDLE_CLUSTERS
            self.look(&listed[0], n_listed)
            n_listed = 0
            for i in range(n_live):  # those that may merge, but for the second of a mutual pair
                a = listed[n_listed] = live[i]
                b = nearest[a]
                n_listed += (gaps[a] <= gaps[b]) & ((nearest[b] != a) | (a < b)
                                                    | (gaps[a] < gaps[b]))
            for i in range(n_listed):
                a, b = listed[i], nearest[listed[i]]
                if self.knows_nearest(a):
                    # Rounding must not sort a merge ahead of those that made its parts.
                    self.merge(a, b, max(gaps[a], self.reached[a], self.reached[b]))
            b, n_live, n_listed = n_live, 0, 0
            for i in range(b):  # those that must search again
                a = live[n_live] = listed[n_listed] = live[i]
                n_live += changed[a] != INT64_MAX
                n_listed += ((changed[a] != INT64_MAX)
                             & (max(changed[a], changed[nearest[a]]) > self.searched[a]))
        self.follow_chains()

    cdef int follow_chains(self) except -1:
        """Go from nearest to nearest until two are mutual: three searches a merge on any data."""
        cdef int64_t[::1] chain = np.empty(self.n, dtype=np.int64)
        cdef int64_t a, b, start = 0
        cdef Py_ssize_t length = 0
        while self.n_merged < self.n - 1:
            if length == 0:
                while self.changed[start] == INT64_MAX:
                    start += 1
                chain[0], length = start, 1
            a, b = chain[length - 1], chain[max(length - 2, 0)]
            if self.changed[a] == INT64_MAX:
                length -= 1
                continue
            if not self.knows_nearest(a):
                self.look(&a, 1)
            if self.nearest[b] == a and self.knows_nearest(b) and self.gaps[b] <= self.gaps[a]:
                self.merge(a, b, max(self.gaps[b], self.reached[a], self.reached[b]))
                length -= 2
            else:
                if length == len(chain):  # only rounding can repeat a cluster
                    chain = np.append(chain, chain)
                chain[length], length = self.nearest[a], length + 1
        return 0

    def merge_cheapest(self):
        """Always merge the cheapest pair.

        A heap holds the cost that each cluster found in its last search. Whichever of the cheapest
        pair searched later saw the other as it is now, so its entry is at most their cost. The top
        entry is thus the cheapest pair, unless it is stale, when its cluster searches again.
        """
        cdef int64_t[::1] heap = np.arange(self.n, dtype=np.int64)
        cdef double[::1] keys = np.empty(self.n)  # negated, since the heap puts the greatest on top
        cdef Py_ssize_t i, n = self.n
        cdef int64_t a
        if n > 1:
            self.look(&heap[0], n)
        for i in range(n - 1, -1, -1):
            sift_down(&keys[0], &heap[0], n, i, -self.gaps[i], i)
        cdef int64_t[::1] owners = np.arange(self.n, dtype=np.int64)  # the cluster of each entry
        cdef int64_t[::1] entries = np.arange(self.n, dtype=np.int64)
        while self.n_merged < self.n - 1:
            a = owners[heap[0]]
            if self.changed[a] == INT64_MAX or entries[a] != heap[0]:
                n -= 1
                sift_down(&keys[0], &heap[0], n, 0, keys[n], heap[n])
                continue
            if self.knows_nearest(a):
                a = owners[heap[0]] = self.merge(a, self.nearest[a], self.gaps[a])
                entries[a] = heap[0]
            if self.n_merged < self.n - 1:
                self.look(&a, 1)
                sift_down(&keys[0], &heap[0], n, 0, -self.gaps[a], heap[0])


cdef class CentreClusters(Clusters):
    """Clusters under Ward, centroid or median linkage, which need only centres and sizes.

    A merge costs the centres' squared distance over the sum of the clusters' lightness, which is
    1 / size for Ward and otherwise 1. Its height is the root of twice that.
    """

    def __init__(self, sizes, str method, Team team):
        super().__init__(sizes)
        self.ward, self.median, self.team = method == "ward", method == "median", team
        self.slots = np.empty(self.n, dtype=np.int64)

    cdef double lightness_of(self, double size) noexcept nogil:
        return 1 / size if self.ward else 1

    cdef double move_centre(self, int64_t a, int64_t b, double size) noexcept nogil:
        """Put the centre of a union of this size in a's slot, and return its lightness."""
        cdef Py_ssize_t j, slot = self.slots[a], other = self.slots[b]
        cdef double x, share = 0.5 if self.median else self.sizes[b] / size
        for j in range(self.centres.d):
            x = value(&self.centres, slot, j)
            assign(&self.centres, slot, j, x + share * (value(&self.centres, other, j) - x))
        return self.lightness_of(size)

    cdef bint is_worn(self) noexcept:
        return self.n - self.n_merged < LEAST_LIVE * self.centres.n
