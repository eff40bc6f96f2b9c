"""Radius results as the Python objects that SciPy's and scikit-learn's trees return."""

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.list cimport PyList_New, PyList_SET_ITEM
from cpython.ref cimport Py_INCREF, PyObject
from libc.stdint cimport int64_t

from nnkit._core.runtime.team cimport Arena, prefetch

cnp.import_array()


cdef extern from "Python.h":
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
    AHEAD = 16
    # So are a set's entries, once it has more than this many.
    CACHED_ENTRIES = 1 << 15


cdef class Numbers(Arena):
    """The ints for an array of ids below n.

    As a context, it pauses the garbage collector, which would pass again and again over the
    containers made so far. No bytecode runs meanwhile, so no other thread sees the pause.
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
        self.was_collecting = PyGC_Disable()
        return self

    def __exit__(self, *_):
        if self.was_collecting:
            PyGC_Enable()

    cdef inline object at(self, Py_ssize_t i):
        if i & 0xffff == 0xffff:
            PyErr_CheckSignals()
        if self.shared is None:
            return self.ids[i]
        if i + AHEAD < self.size:
            prefetch(<PyObject*>self.shared[self.ids[i + AHEAD]])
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
    cdef Py_ssize_t i
    cdef Py_ssize_t m = len(pairs)
    cdef set found = set()
    cdef list waiting = [None] * AHEAD  # pairs whose entries in the set are being fetched
    cdef const PySetObject* view = <PySetObject*><PyObject*>found
    with Numbers(pairs, n) as numbers:
        for i in range(m + AHEAD):
            if i >= AHEAD:
                found.add(waiting[i % AHEAD])
            if i < m:
                waiting[i % AHEAD] = pair = numbers.pair(i)
                if view.mask > CACHED_ENTRIES:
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
