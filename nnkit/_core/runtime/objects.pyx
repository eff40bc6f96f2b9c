"""Radius results as the Python objects that SciPy's and scikit-learn's trees return."""

import numpy as np

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.list cimport PyList_New, PyList_SET_ITEM
from cpython.ref cimport Py_INCREF, PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.stdint cimport int32_t, int64_t

from nnkit._core.runtime.spans cimport Pass, Spans
from nnkit._core.runtime.team cimport Arena, Team, prefetch

cnp.import_array()


cdef extern from "Python.h":
    bint FREE_THREADED "CYTHON_COMPILING_IN_CPYTHON_FREETHREADING"
    int PyGC_Disable()
    int PyGC_Enable()
    void PyObject_GC_UnTrack(PyObject*)

    ctypedef struct setentry:
        pass

    ctypedef struct PySetObject:
        Py_ssize_t mask
        setentry* table

cdef enum:
    # Ids share their int objects if each occurs this many times, on average.
    SHARED_USES = 2
    # Shared objects are fetched this many ids ahead.
    AHEAD = 32
    # So are a set's entries, if it will have more than this many.
    CACHED_PAIRS = 1 << 14


cdef class Numbers(Arena):
    """The ints for an array of ids below n.

    As a context, it pauses the garbage collector, which would pass again and again over the
    containers made so far. It does so only under the GIL, where no other thread sees the pause.
    """

    cdef const int64_t* ids
    cdef Py_ssize_t size
    cdef list shared
    cdef bint was_collecting

    def __cinit__(self, cnp.ndarray ids, Py_ssize_t n):
        self.hold_array(&self.ids, ids)
        self.size = cnp.PyArray_SIZE(ids)
        if self.size >= SHARED_USES * n:
            self.shared = list(range(n))

    def __enter__(self):
        self.was_collecting = not FREE_THREADED and PyGC_Disable()
        return self

    def __exit__(self, *_):
        if self.was_collecting:
            PyGC_Enable()

    cdef inline object at(self, Py_ssize_t i):
        if i & 0xffff == 0xffff:
            PyErr_CheckSignals()
        if self.shared is None:
            return self.ids[i]
        cdef PyObject** items = PySequence_Fast_ITEMS(self.shared)
        if i + 2 * AHEAD < self.size:
            prefetch(items + self.ids[i + 2 * AHEAD])
            prefetch(items[self.ids[i + AHEAD]])
        return self.shared[self.ids[i]]

    cdef inline tuple pair(self, Py_ssize_t i):
        pair = self.at(2 * i), self.at(2 * i + 1)
        PyObject_GC_UnTrack(<PyObject*>pair)  # as the collector would, on finding only ints in it
        return pair


def as_lists(const int64_t[::1] offsets, cnp.ndarray ids, Py_ssize_t n):
    """Return an (m,) array of lists, cut at (m + 1,) `offsets` from ids that are below n."""
    cdef cnp.npy_intp row, i, m = offsets.shape[0] - 1
    cdef object[::1] lists = cnp.PyArray_EMPTY(1, &m, cnp.NPY_OBJECT, 0)
    cdef Numbers numbers
    with Numbers(ids, n) as numbers:
        for row in range(m):
            items = PyList_New(offsets[row + 1] - offsets[row])
            for i in range(offsets[row], offsets[row + 1]):
                item = numbers.at(i)
                Py_INCREF(item)
                PyList_SET_ITEM(items, i - offsets[row], item)
            lists[row] = items
    return lists.base


def as_set(cnp.ndarray pairs, Py_ssize_t n):
    """Return (m, 2) pairs of ids below n as a set of tuples."""
    cdef Numbers numbers
    cdef Py_ssize_t i, m = len(pairs)
    cdef set found = set()
    cdef list waiting = [None] * AHEAD  # pairs whose entries in the set are being fetched
    cdef const PySetObject* view = <PySetObject*><PyObject*>found
    with Numbers(pairs, n) as numbers:
        if m <= CACHED_PAIRS:
            for i in range(m):
                found.add(numbers.pair(i))
            return found
        for i in range(m + AHEAD):
            if i >= AHEAD:
                found.add(waiting[i % AHEAD])
            if i < m:
                waiting[i % AHEAD] = pair = numbers.pair(i)
                prefetch(view.table + (hash(pair) & view.mask))
    return found


def as_dict(cnp.ndarray pairs, const double[::1] values, Py_ssize_t n):
    """Return a dict from (m, 2) pairs of ids below n, as tuples, to their (m,) values."""
    cdef Numbers numbers
    cdef Py_ssize_t i
    with Numbers(pairs, n) as numbers:
        return {numbers.pair(i): values[i] for i in range(len(pairs))}


def as_arrays(const int64_t[::1] offsets, cnp.ndarray values):
    """Return an (m,) array of views, cut at (m + 1,) `offsets` from contiguous values."""
    cdef cnp.npy_intp row, size, m = offsets.shape[0] - 1
    cdef object[::1] arrays = cnp.PyArray_EMPTY(1, &m, cnp.NPY_OBJECT, 0)
    for row in range(m):
        size = offsets[row + 1] - offsets[row]
        view = cnp.PyArray_SimpleNewFromData(1, &size, cnp.PyArray_TYPE(values),
                                             cnp.PyArray_GETPTR1(values, offsets[row]))
        cnp.set_array_base(<cnp.ndarray>view, values)
        arrays[row] = view
        if row & 0xffff == 0xffff:
            PyErr_CheckSignals()
    return arrays.base


@cython.final
cdef class Pairs(Spans):
    cdef const int64_t* offsets
    cdef const int64_t* ids
    cdef void* out
    cdef bint is_narrow

    cdef Py_ssize_t write(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t row, i, total = self.offsets[self.n_items]
        for row in range(first, stop):
            for i in range(self.offsets[row], self.offsets[row + 1]):
                if self.is_narrow:
                    (<int32_t*>self.out)[i], (<int32_t*>self.out)[total + i] = row, self.ids[i]
                else:
                    (<int64_t*>self.out)[i], (<int64_t*>self.out)[total + i] = row, self.ids[i]
        return 0


def as_pairs(cnp.ndarray offsets, cnp.ndarray ids, bint is_narrow, Team team):
    """Return a (2, n) array of each hit's query and id, in int32 if it `is_narrow`."""
    cdef Pairs job = Pairs.__new__(Pairs)
    pairs, job.is_narrow = np.empty((2, len(ids)), np.int32 if is_narrow else np.int64), is_narrow
    job.hold_array(&job.offsets, offsets)
    job.hold_array(&job.ids, ids)
    job.hold_array(&job.out, pairs)
    job.cut(len(offsets) - 1, 5 + 2.0 * len(ids) / len(offsets), team)
    job.each(<Pass>Pairs.write)
    return pairs
