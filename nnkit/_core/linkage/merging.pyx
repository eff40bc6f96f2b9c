"""The order of merges in agglomerative clustering (Murtagh 1983; Müllner 2011).

A subclass says which cluster is nearest to another, and how two become one. The merged cluster
keeps the number of the larger. Merges are only recorded at first, and the subclass absorbs them
before its next search. No two of those share a cluster.
"""

import numpy as np

from libc.math cimport sqrt
from libc.stdint cimport INT64_MAX, int64_t

from nnkit._core.runtime.arrays cimport list_marked
from nnkit._core.runtime.matrix cimport assign, value
from nnkit._core.runtime.order cimport sift_down
from nnkit._core.runtime.spans cimport Pass, Spans
from nnkit._core.runtime.team cimport Team

cdef enum:
    # Rounds go on while a merge costs, on average, at most this many searches. Passing over
    # IDLE_CLUSTERS counts as one.
    SEARCHES_PER_MERGE = 16
    IDLE_CLUSTERS = 64
    # What a round's passes take for each live cluster, searches apart.
    ROUND_NANOSECONDS = 40
    # Marks for the first of a mutual pair, and for a cluster whose nearest has another as near.
    MUTUAL = 1
    TIED = 2


cdef class Clusters(Spans):
    """Clusters of these (n,) sizes, which end as one.

    The (n - 1, 2) `ends` and the (n - 1,) `costs` list the merges.
    """

    def __init__(self, sizes, Team team):
        self.n = self.n_live = n = len(sizes)
        self.merged = self.ends = np.empty((n - 1, 2), dtype=np.int64)
        self.merge_costs = self.costs = np.empty(n - 1)
        self.sizes, self.gaps, self.reached = np.empty(n), np.empty(n), np.empty(n)
        self.nearest, self.changed, self.searched, self.live = [
            np.empty(n, np.int64) for _ in range(4)
        ]
        self.first_sizes = sizes
        self.cut(n, 20, team)
        self.each(<Pass>Clusters.start)

    cdef Py_ssize_t start(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t a
        for a in range(first, stop):
            self.sizes[a], self.gaps[a], self.reached[a] = self.first_sizes[a], 0, 0
            self.nearest[a], self.changed[a], self.searched[a], self.live[a] = 0, 0, -1, a
        return 0

    cdef int search(self, const int64_t* clusters, Py_ssize_t n) except -1:
        """Set `nearest` and `gaps` for these clusters."""
        raise NotImplementedError

    cdef int absorb(self, int64_t a, int64_t b) except -1:
        """Make a into the union of a and b, whose size it has already."""
        raise NotImplementedError

    cdef int absorb_all(self) except -1:
        while self.n_absorbed < self.n_merged:
            self.absorb(self.merged[self.n_absorbed, 0], self.merged[self.n_absorbed, 1])
            self.n_absorbed += 1
        return 0

    cdef int look(self, int64_t a) except -1:
        self.absorb_all()
        self.searched[a] = self.n_merged
        return self.search(&a, 1)

    cdef bint knows_nearest(self, int64_t a) noexcept nogil:
        return max(self.changed[a], self.changed[self.nearest[a]]) <= self.searched[a]

    cdef int64_t record(self, Py_ssize_t time, int64_t a, int64_t b, double cost) noexcept nogil:
        if self.sizes[b] > self.sizes[a]:
            a, b = b, a
        self.merged[time, 0], self.merged[time, 1] = a, b
        self.merge_costs[time] = self.reached[a] = cost
        self.sizes[a] += self.sizes[b]
        self.changed[a], self.changed[b] = time + 1, INT64_MAX
        return a

    cdef int64_t merge(self, int64_t a, int64_t b, double cost) noexcept:
        self.n_merged += 1
        return self.record(self.n_merged - 1, a, b, cost)

    cdef double monotone(self, int64_t a, int64_t b) noexcept nogil:
        """Return a merge's cost, which rounding must not sort ahead of those of its parts."""
        return max(min(self.gaps[a], self.gaps[b]), self.reached[a], self.reached[b])

    def merge_mutual(self):
        """Merge clusters that are each other's nearest, to be sorted by cost afterwards.

        That is right if no union is nearer to a third cluster than both its parts were.
        """
        cdef Py_ssize_t i, a, n_stale, n_pairs, effort = 0
        self.chosen, self.is_chosen = np.empty(self.n, np.int64), np.empty(self.n, np.uint8)
        while self.n_live > 1 and effort <= SEARCHES_PER_MERGE * self.n_merged + 2 * self.n:
            self.absorb_all()
            n_stale = self.choose(<Pass>Clusters.are_stale)
            self.search(&self.chosen[0], n_stale)
            effort, self.has_ties = effort + n_stale + self.n_live // IDLE_CLUSTERS, False
            self.cut(self.n_live, ROUND_NANOSECONDS, self.team)
            n_pairs = self.each(<Pass>Clusters.are_mutual)
            self.each(<Pass>Clusters.pair_off)
            self.n_merged += n_pairs
            for i in range(self.n_live if self.has_ties else 0):
                a = self.live[i]
                if self.is_chosen[i] == TIED and self.knows_nearest(a):
                    self.merge(a, self.nearest[a], self.monotone(a, self.nearest[a]))
            self.n_live = self.choose(<Pass>Clusters.are_live)
            self.live, self.chosen = self.chosen, self.live
        self.follow_chains()

    cdef Py_ssize_t choose(self, Pass test) except -1:
        """List the live clusters that pass a test in `chosen`, and return how many there are."""
        self.cut(self.n_live, ROUND_NANOSECONDS, self.team)
        cdef Py_ssize_t n = self.each(test)
        self.each(<Pass>Clusters.gather)
        return n

    cdef Py_ssize_t gather(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t at) noexcept nogil:
        list_marked(&self.is_chosen[0], &self.live[0], first, stop, &self.chosen[0] + at)
        return 0

    cdef Py_ssize_t are_live(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t i, n = 0
        for i in range(first, stop):
            self.is_chosen[i] = self.changed[self.live[i]] != INT64_MAX
            n += self.is_chosen[i]
        return n

    cdef Py_ssize_t are_stale(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        """Choose those that must search, and note that they are about to."""
        cdef Py_ssize_t i, n = 0
        for i in range(first, stop):
            self.is_chosen[i] = not self.knows_nearest(self.live[i])
            self.searched[self.live[i]] = max(self.searched[self.live[i]],
                                              self.n_merged * self.is_chosen[i])
            n += self.is_chosen[i]
        return n

    cdef Py_ssize_t are_mutual(self, Py_ssize_t first, Py_ssize_t stop,
                               Py_ssize_t _) noexcept nogil:
        """Mark clusters as MUTUAL or TIED, and count the first kind."""
        cdef Py_ssize_t i, a, b, n = 0
        cdef bint is_mutual, is_tied, has_ties = False
        for i in range(first, stop):
            a = self.live[i]
            b = self.nearest[a]
            is_mutual = (self.nearest[b] == a) & (a < b)
            is_tied = (self.nearest[b] != a) & (self.gaps[a] <= self.gaps[b])
            self.is_chosen[i] = MUTUAL * is_mutual + TIED * is_tied
            n, has_ties = n + is_mutual, has_ties | is_tied
        if has_ties:
            self.has_ties = True
        return n

    cdef Py_ssize_t pair_off(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t at) noexcept nogil:
        cdef Py_ssize_t i, a, b
        for i in range(first, stop):
            if self.is_chosen[i] == MUTUAL:
                a, b = self.live[i], self.nearest[self.live[i]]
                self.record(self.n_merged + at, a, b, self.monotone(a, b))
                at += 1
        return 0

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
                self.look(a)
            if self.nearest[b] == a and self.knows_nearest(b) and self.gaps[b] <= self.gaps[a]:
                self.merge(a, b, self.monotone(a, b))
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
        self.searched[:] = 0
        if n > 1:
            self.search(&heap[0], n)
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
                self.look(a)
                sift_down(&keys[0], &heap[0], n, 0, -self.gaps[a], heap[0])

    def take_roots(self, double factor, double scale):
        """Replace the costs by `sqrt(factor * costs) / scale`."""
        self.factor, self.scale = factor, scale
        self.cut(self.n_merged, 4, self.team)
        self.each(<Pass>Clusters.root)

    cdef Py_ssize_t root(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(first, stop):
            self.merge_costs[i] = sqrt(self.factor * self.merge_costs[i]) / self.scale
        return 0


cdef class CentreClusters(Clusters):
    """Clusters under Ward, centroid or median linkage, which need only centres and sizes.

    A merge costs the centres' squared distance over the sum of the clusters' lightness, which is
    1 / size for Ward and otherwise 1. Its height is the root of twice that.
    """

    def __init__(self, sizes, str method, Team team):
        super().__init__(sizes, team)
        self.ward, self.median = method == "ward", method == "median"
        self.slots = np.empty(self.n, dtype=np.int64)

    cdef double lightness_of(self, double size) noexcept nogil:
        return 1 / size if self.ward else 1

    cdef double move_centre(self, int64_t a, int64_t b) noexcept nogil:
        """Put the union's centre in a's slot, and return its lightness."""
        cdef Py_ssize_t j, slot = self.slots[a], other = self.slots[b]
        cdef double x, share = 0.5 if self.median else self.sizes[b] / self.sizes[a]
        for j in range(self.centres.d):
            x = value(&self.centres, slot, j)
            assign(&self.centres, slot, j, x + share * (value(&self.centres, other, j) - x))
        return self.lightness_of(self.sizes[a])

    cdef bint is_worn(self, double least_live) noexcept:
        """Say whether less than this share of the listed centres remain."""
        return self.n - self.n_merged < least_live * self.centres.n
