"""A lock that readers share and a writer holds alone, with or without the GIL.

A reader counts itself in and then looks for writers, and a writer does the reverse, so at least one
sees the other. While a writer is about, everybody goes through a gate, which the writer keeps shut.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t
from libc.stdlib cimport calloc, free

from nnkit._core.system.forks import around_fork


cdef extern from "pythread.h" nogil:
    ctypedef void* Mutex "PyThread_type_lock"
    Mutex new_mutex "PyThread_allocate_lock" ()
    void free_mutex "PyThread_free_lock" (Mutex)
    bint lock_within "PyThread_acquire_lock_timed" (Mutex, long long microseconds, int interrupts)
    void unlock "PyThread_release_lock" (Mutex)

cdef extern from * nogil:
    """
    #define shared_load(at) __atomic_load_n(at, __ATOMIC_SEQ_CST)
    #define shared_add(at, n) __atomic_add_fetch(at, n, __ATOMIC_SEQ_CST)
    #define shared_swap(at, to) __atomic_exchange_n(at, to, __ATOMIC_SEQ_CST)
    static _Thread_local void *latest_claim;
    """
    int64_t load "shared_load" (int64_t* at)
    State* load_state "shared_load" (State** at)
    int64_t add "shared_add" (int64_t* at, int64_t n)
    int64_t swap "shared_swap" (int64_t* at, int64_t to)
    bint replace_state "__sync_bool_compare_and_swap" (State** at, State* expected, State* to)
    void* latest_claim  # the head of the list of this thread's claims

cdef enum:
    # A wait ends as soon as its mutex is free. It also breaks off this often to look for Ctrl-C,
    # which does not wake a mutex on Windows, or when the signal goes to another thread.
    WAIT_MICROSECONDS = 50_000


cdef struct State:
    int64_t n_forks  # that had led to the process in which it was made
    int64_t n_readers
    int64_t n_writers  # with those that wait
    int64_t is_rung
    Mutex gate
    Mutex queue  # held by the next in line, so that whoever leaves the gate cannot push back in
    Mutex bell  # unlocked by the last reader to leave, for the writer that waits


cdef struct Claim:
    State* state
    bint writes
    Claim* earlier


cdef int64_t n_forks = 0


cdef State* new_state() except NULL:
    cdef State* state = <State*>calloc(1, sizeof(State))
    if state != NULL:
        state.n_forks = n_forks
        state.gate, state.queue, state.bell = new_mutex(), new_mutex(), new_mutex()
        if state.gate != NULL and state.queue != NULL and state.bell != NULL:
            lock_within(state.bell, 0, False)
            return state
        free_state(state)
    raise MemoryError("Could not allocate a lock.")


cdef void discard(Mutex mutex) noexcept:
    if mutex != NULL:
        lock_within(mutex, 0, False)
        unlock(mutex)
        free_mutex(mutex)


cdef void free_state(State* state) noexcept:
    discard(state.gate)
    discard(state.queue)
    discard(state.bell)
    free(state)


cdef bint wait_for(Mutex mutex) noexcept:
    """Lock a mutex, or give up after a while. Return whether it was locked."""
    cdef bint is_locked = lock_within(mutex, 0, False)
    if not is_locked:
        with nogil:
            is_locked = lock_within(mutex, WAIT_MICROSECONDS, False)
    return is_locked


cdef int lock_gate(State* state, bint heeds_signals) except -1:
    cdef bint is_locked = False
    while True:
        if wait_for(state.queue):
            is_locked = wait_for(state.gate)
            unlock(state.queue)
        if is_locked:
            return 0
        if heeds_signals:  # with nothing held, since a handler may want this lock
            PyErr_CheckSignals()


cdef inline void count_out(State* state) noexcept:
    if add(&state.n_readers, -1) == 0 and load(&state.n_writers) and not swap(&state.is_rung, 1):
        unlock(state.bell)


cdef inline bint is_claimed(State* state) noexcept:
    """Say whether this thread holds a lock."""
    cdef Claim* claim = <Claim*>latest_claim
    while claim != NULL and claim.state != state:
        claim = claim.earlier
    return claim != NULL


cdef inline void record(Claim* claim, State* state, bint writes) noexcept:
    global latest_claim
    claim[0] = Claim(state, writes, <Claim*>latest_claim)
    latest_claim = claim


cdef int begin_reading(State* state, Claim* claim) except -1:
    add(&state.n_readers, 1)
    if load(&state.n_writers) and not is_claimed(state):  # or else the writer waits for this thread
        count_out(state)
        lock_gate(state, True)
        add(&state.n_readers, 1)
        unlock(state.gate)
    record(claim, state, False)
    return 0


cdef int begin_writing(State* state, Claim* claim, bint heeds_signals) except -1:
    if is_claimed(state):
        raise RuntimeError("An index cannot be updated from inside its own query or update.")
    add(&state.n_writers, 1)
    try:
        lock_gate(state, heeds_signals)
    except BaseException:
        add(&state.n_writers, -1)
        raise
    record(claim, state, True)
    try:
        while load(&state.n_readers):
            if wait_for(state.bell):
                swap(&state.is_rung, 0)
            elif heeds_signals:
                PyErr_CheckSignals()
    except BaseException:
        release(claim)
        raise
    return 0


cdef void release(Claim* claim) noexcept:
    """End a claim, if this thread has it."""
    global latest_claim
    cdef Claim* later = <Claim*>latest_claim
    if later == claim:
        latest_claim = claim.earlier
    else:
        while later != NULL and later.earlier != claim:
            later = later.earlier
        if later == NULL:
            return
        later.earlier = claim.earlier
    if claim.writes:
        add(&claim.state.n_writers, -1)
        unlock(claim.state.gate)
    else:
        count_out(claim.state)


@cython.final
cdef class SharedLock:
    """Reading costs next to nothing while no writer is about, and may be nested in either use.

    Ctrl-C ends any wait. In a forked child, whose other threads are gone, every lock is free.
    """

    cdef State* state

    def __dealloc__(self):
        if self.state != NULL and self.state.n_forks == n_forks:
            free_state(self.state)

    cdef State* current(self) except NULL:
        """Return this process's state. A parent's is abandoned, since it may be in any disorder."""
        cdef State* state = load_state(&self.state)
        if state != NULL and state.n_forks == n_forks:
            return state
        cdef State* fresh = new_state()
        if not replace_state(&self.state, state, fresh):
            free_state(fresh)
        return load_state(&self.state)

    cdef Turn turn(self, bint writes):
        cdef Turn turn = Turn.__new__(Turn)
        turn.lock, turn.writes = self, writes
        return turn

    def reading(self):
        """Return a context that shares the lock."""
        return self.turn(False)

    def writing(self):
        """Return a context that holds the lock alone."""
        return self.turn(True)

    def has_writer(self):
        """Say whether some thread is writing, or waiting to."""
        return load(&self.current().n_writers) != 0

    def update(self, plan):
        """With no reader about, call `plan`, take the steps that it gives, and return its result.

        Steps must be compiled callables that cannot fail. No bytecode then runs between the first
        and the last, so Ctrl-C cannot find an update half made. A fork waits for the last.
        """
        with self.turn(True):
            result, steps = plan()
            with commits.turn(False):
                for step in steps:
                    step()
        return result


@cython.final
@cython.no_gc
cdef class Turn:
    """One use of a lock, for one `with` statement.

    Python 3.14 may raise KeyboardInterrupt just after `__enter__`, and never call `__exit__`. So a
    turn also ends when it is dropped.
    """

    cdef SharedLock lock
    cdef bint writes
    cdef Claim claim

    def __enter__(self):
        if self.writes:
            begin_writing(self.lock.current(), &self.claim, True)
        else:
            begin_reading(self.lock.current(), &self.claim)

    def __exit__(self, kind, error, traceback):
        release(&self.claim)

    def __dealloc__(self):
        release(&self.claim)


# Updates share this lock while they take their steps, and a fork holds it alone.
cdef SharedLock commits = SharedLock()
cdef Claim fork_claim


def _before_fork():
    begin_writing(commits.current(), &fork_claim, False)  # the fork would ignore an exception


def _in_parent():
    release(&fork_claim)


def _in_child():
    global latest_claim, n_forks
    latest_claim = NULL
    n_forks += 1


around_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
