"""The one random stream: SplitMix64 (Steele, Lea and Flood 2014), keyed by item."""

from libc.stdint cimport uint64_t


cdef inline uint64_t next_bits(uint64_t* state) noexcept nogil:
    state[0] += 0x9E3779B97F4A7C15ULL
    cdef uint64_t z = state[0]
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL
    return z ^ (z >> 31)


cdef inline uint64_t stream(uint64_t seed, uint64_t item) noexcept nogil:
    """Return the state of an item's own stream, which no thread count can change."""
    seed = next_bits(&seed) ^ item
    return next_bits(&seed)


cdef inline double uniform(uint64_t* state) noexcept nogil:
    """Return a number from 0 up to, and not including, 1."""
    return (next_bits(state) >> 11) * 2.0 ** -53
