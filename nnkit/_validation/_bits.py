"""Rows of bits, and packing tables of zeros and ones into them."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from nnkit._core.system.limits import require_memory
from nnkit._names import public
from nnkit._validation._numbers import as_array, as_floats, check_unmasked
from nnkit._validation._parameters import check_count

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from nnkit._core.runtime.types import BitMask, Mask, Values

# Values that are tested and packed while they are in the cache.
_BLOCK_VALUES = 1 << 18
# Kernels count in 32 bits.
_MOST_BITS = 2**31 - 64


@public
class Bits:
    """Rows of bits, packed eight to a byte, for ``"hamming"``, ``"jaccard"`` and their kin.

    It can stand wherever boolean rows can under those metrics, and is not unpacked. Like an array,
    it has a length, and indexing it picks rows.

    Parameters
    ----------
    packed : array-like of uint8, shape (n, n_bytes) or (n_bytes,)
        As `numpy.packbits` gives them: a row's first bit is the highest of its first byte. A 1-D
        array, or ``bytes``, is one row. Contiguous rows of whole 64-bit words are not copied.
    n_bits : int, optional
        The bits in a row; by default, eight for each byte. Any that follow are ignored.

    Attributes
    ----------
    packed : ndarray of uint8, shape (n, ceil(n_bits / 8))
    n_bits : int
    shape : tuple of int
        That of the unpacked rows.

    References
    ----------
    Choi, Cha and Tappert (2010). A survey of binary similarity and distance measures. Journal of
    Systemics, Cybernetics and Informatics.

    Examples
    --------
    >>> from nnkit import knn
    >>> codes = Bits([[0b11110000], [0b00001111]])
    >>> knn(codes, Bits([0b11100000]), k=2, metric="hamming")
    Neighbors(distances=array([0.125, 0.875]), indices=array([0, 1]))
    """

    __slots__ = ("n_bits", "words")
    dtype = np.dtype(np.bool)
    words: BitMask
    """The bytes of each row, and then zeros to fill its last word."""

    def __init__(self, packed: ArrayLike | bytes, n_bits: int | None = None) -> None:
        octets = _as_bytes(packed)
        most = 8 * octets.shape[-1]
        self.n_bits = check_count(most if n_bits is None else n_bits, "n_bits", _MOST_BITS)
        if self.n_bits > most:
            raise ValueError(f"n_bits is {n_bits}, but a row of packed has only {most} bits.")
        if self.n_bits == most and most % 64 == 0:
            words = np.ascontiguousarray(octets).view(np.uint64)
            self.words = words if words.flags.aligned else words.copy()
            return
        self.words = np.zeros((*octets.shape[:-1], count_words(self.n_bits)), np.uint64)
        self.packed[...] = octets[..., : (self.n_bits + 7) // 8]
        self.packed[..., -1] &= 0xFF << -self.n_bits % 8 & 0xFF

    @property
    def packed(self) -> NDArray[np.uint8]:
        """The bytes of each row."""
        return self.words.view(np.uint8)[..., : (self.n_bits + 7) // 8]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the unpacked rows."""
        return (*self.words.shape[:-1], self.n_bits)

    @property
    def ndim(self) -> int:
        """The length of `shape`."""
        return self.words.ndim

    @property
    def size(self) -> int:
        """The number of bits in all."""
        return math.prod(self.shape)

    def unpack(self) -> Mask:
        """Return the rows as booleans, which take eight times the memory.

        Returns
        -------
        ndarray of bool, of shape `shape`
        """
        require_memory(self.size, "The unpacked bits", "Unpack fewer rows at a time.")
        return np.unpackbits(self.packed, axis=-1, count=self.n_bits).view(np.bool)

    def copy(self) -> Bits:
        """Return the same rows in new memory.

        Returns
        -------
        Bits
        """
        return from_words(self.words.copy(), self.n_bits)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> Bits:
        # scikit-learn's splitters ask for [rows, ...].
        rows = rows[0] if isinstance(rows, tuple) and rows[1:] == (...,) else rows
        if isinstance(rows, tuple) or (self.ndim == 1 and rows is not None):
            raise IndexError("Only whole rows of Bits can be picked. For columns, use unpack().")
        return from_words(np.ascontiguousarray(self.words[rows]), self.n_bits)

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise TypeError(
            "Bits need a method with a metric that counts them, such as metric='hamming' or "
            "'jaccard'. For anything else, pass bits.unpack()."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Bits, (self.packed, self.n_bits)

    def __repr__(self) -> str:
        return f"<Bits of shape {self.shape}>"


def _as_bytes(packed: Any) -> NDArray[np.uint8]:
    check_unmasked(packed, "packed")
    if isinstance(packed, bytes | bytearray):
        packed = np.frombuffer(packed, np.uint8)
    try:
        octets = np.asarray(packed)
    except ValueError:
        raise ValueError("The rows of packed have unequal lengths.") from None
    if octets.dtype.kind not in "iu":
        raise TypeError(
            f"packed must hold bytes, as uint8, not {octets.dtype}. Boolean rows need no Bits."
        )
    if octets.ndim == 0 or octets.shape[-1] == 0:
        raise ValueError(f"packed must have shape (n, n_bytes) or (n_bytes,), not {octets.shape}.")
    # Wider words are refused whatever they hold, since small ones would pass for bytes.
    is_words = octets.dtype.kind == "u" and octets.itemsize > 1
    if octets.dtype != np.uint8 and (is_words or ((octets < 0) | (octets > 255)).any()):
        raise ValueError(
            f"packed must hold bytes from 0 to 255, but holds {octets.dtype}. For the bytes of "
            "other integers, pass packed.view(numpy.uint8)."
        )
    return octets.astype(np.uint8, copy=False)


def count_words(n_bits: int) -> int:
    """Return the 64-bit words in a row."""
    return (n_bits + 63) // 64


def from_words(words: Values, n_bits: int) -> Bits:
    """Return the rows that have these `Bits.words`."""
    bits = object.__new__(Bits)
    bits.words, bits.n_bits = words, n_bits
    return bits


def pack_binary(values: Values) -> Bits | None:
    """Pack a row or a table of numbers, unless it has any but 0 and 1."""
    rows, d = values if values.ndim == 2 else values[None], values.shape[-1]
    words, run = np.zeros((len(rows), count_words(d)), np.uint64), _BLOCK_VALUES // d + 1
    for first in range(0, len(rows), run):
        block = rows[first : first + run]
        is_set = block if block.dtype.kind == "b" else block == 1
        if is_set is not block and np.count_nonzero(is_set | (block == 0)) < block.size:
            return None
        words.view(np.uint8)[first : first + run, : (d + 7) // 8] = np.packbits(is_set, axis=1)
    return from_words(words if values.ndim == 2 else words[0], d)


def as_bits_or_floats(data: Any, name: str) -> tuple[Any, bool]:
    """Do as `as_floats` does, but return `Bits` for those, and for rows of zeros and ones."""
    if isinstance(data, Bits):
        return data, False
    array = as_array(data, name)
    if array.dtype.kind not in "biuf":
        array = as_floats(array, name)[0]
    bits = pack_binary(array) if array.ndim in (1, 2) and array.shape[-1] else None
    return as_floats(array, name) if bits is None else (bits, True)


def as_given(values: Any, were_bits: bool) -> Any:
    """Return rows to the user: as `Bits` only if that is how they came."""
    return values.unpack() if isinstance(values, Bits) and not were_bits else values
