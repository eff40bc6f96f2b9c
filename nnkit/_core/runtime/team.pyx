"""The tile table, and the one loop that runs every kernel's work on threads."""

import os

import numpy as np

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.ref cimport Py_INCREF, Py_XDECREF, PyObject
from cpython.time cimport perf_counter_ns as now
from cython.parallel cimport prange, threadid
from libc.stdint cimport int64_t, uintptr_t
from libc.stdlib cimport free, malloc

from nnkit._core.runtime.tiles cimport Matrix, Tiles

from nnkit._core.runtime.openmp import allowed_threads
from nnkit._core.system.limits import cpu_quota

cnp.import_array()


cdef extern from "system/cpu.h" nogil:
    enum: MAX_LEVELS
    int supported_tiles(const Tiles** tables)

cdef extern from "threads.h" nogil:
    bint HAVE_OPENMP
    int omp_get_num_procs()

cdef extern from * nogil:
    """
    static _Thread_local void *run_errors;
    """
    void* run_errors  # the list of the run that this thread is working for

cdef enum:
    CACHE_LINE = 64
    # How long threads run between looks at Ctrl-C. Each look idles them for about half a step.
    REGION_NANOSECONDS = 60_000_000
    # The least work that repays waking a thread.
    WORKER_NANOSECONDS = 50_000
    # Threads beyond both of these only waste memory, and enough of them abort OpenMP.
    MAX_THREADS = 64
    MAX_THREADS_PER_CORE = 4


cdef const Tiles* tables[MAX_LEVELS]
cdef int n_tables = supported_tiles(tables)


def supported_levels():
    """Return the instruction sets that this CPU can run, slowest first."""
    return [tables[i].name.decode() for i in range(n_tables)]


cdef const Tiles* choose_tiles() except NULL:
    levels = supported_levels()
    level = os.environ.get("NNKIT_SIMD") or levels[len(levels) - 1]
    if level not in levels:
        raise ImportError(f"NNKIT_SIMD is {level!r}, but this CPU supports {', '.join(levels)}.")
    return tables[levels.index(level)]


tiles = choose_tiles()
SIMD_LEVEL = tiles.name.decode()
OPENMP = HAVE_OPENMP


def aligned_zeros(Py_ssize_t n, dtype):
    """Return (n,) zeros that begin on a cache line."""
    cdef cnp.dtype kind = np.dtype(dtype)
    cdef cnp.ndarray array = np.zeros(n * kind.itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(n, kind, array, -<uintptr_t>cnp.PyArray_DATA(array) % CACHE_LINE)


cdef class Arena:
    """The owner of all the memory that a kernel points into: its scratch, and its arrays.

    `hold_array` and `hold_matrix` are the only ways to store an array's address, so no address
    outlives its array. Each field holds one thing, and lets it go when it is given another.
    """

    cdef void* allocate(self, Py_ssize_t n_bytes) except NULL:
        """Return uninitialised memory that shares no cache line with any other."""
        cdef void** block = <void**>malloc(n_bytes + 3 * CACHE_LINE)
        if block == NULL:
            raise MemoryError(f"Could not allocate {n_bytes:,} bytes of working memory.")
        block[0] = self.blocks
        self.blocks = block
        return <void*>round_up(<uintptr_t>(block + 1), CACHE_LINE)

    cdef int hold(self, const void* field, object owner) except -1:
        """Keep `owner` alive, for a field that is about to point into its memory."""
        cdef int i = 0
        while i < self.n_held and self.held[i].field != field:
            i += 1
        if i == MAX_HOLDS:
            raise SystemError(f"{type(self).__name__} holds more than MAX_HOLDS arrays.")
        Py_INCREF(owner)
        Py_XDECREF(self.held[i].owner)
        self.held[i], self.n_held = Hold(field, <PyObject*>owner), max(self.n_held, i + 1)
        return 0

    cdef int hold_array(self, void* pointer, cnp.ndarray array) except -1:
        """Point `*pointer` at the items of a C-contiguous array, or for None at nothing."""
        if array is not None and not cnp.PyArray_ISCARRAY_RO(array):
            raise SystemError(f"{type(self).__name__} needs a contiguous and aligned array.")
        self.hold(pointer, array)
        (<void**>pointer)[0] = NULL if array is None else cnp.PyArray_DATA(array)
        return 0

    cdef int hold_matrix(self, Matrix* matrix, cnp.ndarray array) except -1:
        """Point `matrix` at an aligned, native, 2-D float32 or float64 array."""
        cdef Py_ssize_t size = cnp.PyArray_ITEMSIZE(array)
        if not cnp.PyArray_ISALIGNED(array):
            raise SystemError(f"{type(self).__name__} needs an aligned array.")
        self.hold(matrix, array)
        matrix[0] = Matrix(
            cnp.PyArray_DATA(array), cnp.PyArray_DIM(array, 0), cnp.PyArray_DIM(array, 1),
            cnp.PyArray_STRIDE(array, 0) // size, cnp.PyArray_STRIDE(array, 1) // size, size == 4,
        )
        return 0

    def __dealloc__(self):
        cdef void* block
        cdef int i
        for i in range(self.n_held):
            Py_XDECREF(self.held[i].owner)
        while self.blocks != NULL:
            block = self.blocks
            self.blocks = (<void**>block)[0]
            free(block)


cdef class Job(Arena):
    """Work cut into independent tasks, and each task into steps of a few milliseconds at most."""

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        """Do one step of a task, and return whether it has another.

        A task's steps run in order, with the same `worker`, which indexes scratch memory.
        """
        return False


cdef struct Place:
    Py_ssize_t task, step  # step 0: the worker is between tasks


cdef void work(Job job, int worker, Place* saved, int64_t* next_task, Py_ssize_t n_tasks,
               int64_t deadline, void* errors) noexcept nogil:
    global run_errors
    cdef Place place = saved[0]
    cdef void* outer_errors = run_errors  # a step may call Python, and that may start a run
    run_errors = errors
    while True:
        if place.step == 0:
            place.task = fetch_add(next_task, 1)
            if place.task >= n_tasks:
                break
        place.step = place.step + 1 if job.step(worker, place.task, place.step) else 0
        if now() > deadline:
            break
    saved[0], run_errors = place, outer_errors


def step_errors():
    """Return the list in which a step that calls Python leaves an exception, for `run` to raise."""
    if run_errors == NULL:
        raise SystemError("A kernel may call Python only from a step of a job.")
    return <list>run_errors


cdef list regions = None


def record_regions(list log):
    """Add (job, tasks, nanoseconds at start and end) to `log` for each parallel region from now.

    The benchmarks find a call's serial share from this. None stops it. No job may be running.
    """
    global regions
    regions = log


cdef inline void note_region(Job job, Py_ssize_t n_tasks, int64_t start) noexcept:
    if regions is not None:
        regions.append((type(job).__name__, n_tasks, start, now()))


cdef class Team:
    """The threads that a call may use.

    A positive `n_jobs` counts threads; -1 is every usable core, -2 all but one, and so on.
    """

    def __init__(self, Py_ssize_t n_jobs=-1):
        self.n_jobs = n_jobs

    cpdef int size(self) except -1:
        """Return the number of threads, as affinity and thread limits stand now."""
        if not HAVE_OPENMP:
            return 1
        if self.n_jobs > 0:
            return min(self.n_jobs, max(MAX_THREADS, MAX_THREADS_PER_CORE * omp_get_num_procs()))
        cdef int cores = min(allowed_threads(), cpu_quota())
        return max(1, cores + 1 + self.n_jobs)

    cdef int workers(self, double nanoseconds) except -1:
        """Return how many threads to use for work that one would finish in about this time."""
        if nanoseconds < 2 * WORKER_NANOSECONDS:
            return 1
        return <int>min(<double>self.size(), nanoseconds / WORKER_NANOSECONDS)

    cdef void run_whole(self, Job job, Py_ssize_t n_tasks, int n_workers) noexcept:
        """Run one-step tasks, as a step of an update: no error or Ctrl-C can come between."""
        cdef int64_t start = now()
        cdef Py_ssize_t task
        if min(n_tasks, n_workers) <= 1:
            with nogil:
                for task in range(n_tasks):
                    job.step(0, task, 0)
            return
        for task in prange(n_tasks, nogil=True, num_threads=n_workers, schedule="dynamic"):
            job.step(threadid(), task, 0)
        note_region(job, n_tasks, start)

    cdef int run(self, Job job, Py_ssize_t n_tasks, int n_workers, Py_ssize_t n_rounds=1) except -1:
        """Run all the tasks, once for each `job.round`."""
        cdef Arena arena = Arena.__new__(Arena)
        cdef Place* places = <Place*>arena.allocate(n_workers * sizeof(Place))
        cdef int64_t next_task, deadline
        cdef Py_ssize_t done
        cdef int worker
        n_workers = clamp(n_tasks, 1, n_workers)
        for worker in range(n_workers):
            places[worker].step = 0

        bar, errors = None, []
        if job.label is not None:
            from tqdm import tqdm
            bar = tqdm(total=n_tasks * n_rounds, desc=job.label, unit="block")
        try:
            for job.round in range(n_rounds):
                next_task = done = 0
                while done < n_tasks:
                    deadline = now() + REGION_NANOSECONDS
                    if n_workers == 1:
                        with nogil:
                            work(job, 0, places, &next_task, n_tasks, deadline, <void*>errors)
                    else:
                        for worker in prange(n_workers, nogil=True, num_threads=n_workers):
                            work(job, worker, places + worker, &next_task, n_tasks, deadline,
                                 <void*>errors)
                        note_region(job, n_tasks, deadline - REGION_NANOSECONDS)
                    if errors:
                        raise errors.pop(0)
                    done = min(next_task, n_tasks)
                    for worker in range(n_workers):
                        done -= places[worker].step != 0
                    PyErr_CheckSignals()
                    if bar is not None:
                        bar.update(job.round * n_tasks + done - bar.n)
        finally:
            if bar is not None:
                bar.close()
        return 0
