"""HDBSCAN's tree of clusters, as users see it."""

from __future__ import annotations

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit._names import public

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

    from nnkit._core.runtime.types import Doubles, Ids

_EDGE = np.dtype([("parent", "i8"), ("child", "i8"), ("lambda_val", "f8"), ("child_size", "i8")])


@public
@dataclass(frozen=True, eq=False)
class CondensedTree:
    """The clusters that `HDBSCAN` chose among: how they split and shed rows as the radius shrinks.

    Its nodes are clusters. Node 0 is the root, and parents come before their children.
    `nnkit.plot.condensed_tree` draws it.

    Attributes
    ----------
    parents, sizes : ndarray of int64, shape (n_nodes,)
        Each node's parent, which for the root is itself, and the rows that it starts with.
    births : ndarray of shape (n_nodes,)
        The distance below which it is apart from its siblings. The root's is infinite.
    homes : ndarray of int64, shape (n,)
        The last node that each row is in.
    exits : ndarray of shape (n,)
        The distance below which the row is in none.
    selected : ndarray of int64, shape (n_clusters,)
        The node that each of ``labels_`` stands for.

    References
    ----------
    Campello, Moulavi and Sander (2013). Density-based clustering based on hierarchical density
    estimates. PAKDD.

    Examples
    --------
    >>> from nnkit import HDBSCAN
    >>> tree = HDBSCAN(3, min_samples=1).fit([[0], [1], [2], [6], [7], [8]]).condensed_tree_
    >>> tree.sizes.tolist(), tree.births.tolist()
    ([6, 3, 3], [inf, 4.0, 4.0])
    >>> tree.to_numpy()[:3].tolist()
    [(6, 7, 0.25, 3), (6, 8, 0.25, 3), (7, 0, 1.0, 1)]
    """

    parents: Ids
    sizes: Ids
    births: Doubles
    homes: Ids
    exits: Doubles
    selected: Ids

    def to_numpy(self) -> NDArray[np.void]:
        """Return the edges in the hdbscan package's form, sorted by parent and then by density.

        Returns
        -------
        structured ndarray of shape (n + n_nodes - 1,)
            A ``child`` of ``child_size`` rows leaves its ``parent`` at a density of ``lambda_val``,
            which is 1 / distance. Rows have their own numbers, and node i is n + i.
        """
        n = len(self.homes)
        edges = np.empty(n + len(self.parents) - 1, _EDGE)
        edges["parent"] = n + np.append(self.homes, self.parents[1:])
        edges["child"] = np.delete(np.arange(n + len(self.parents)), n)
        with np.errstate(divide="ignore", over="ignore"):
            edges["lambda_val"] = 1 / np.append(self.exits, self.births[1:])
        edges["child_size"] = np.append(np.ones(n, np.int64), self.sizes[1:])
        return edges[np.lexsort((edges["lambda_val"], edges["parent"]))]

    def to_pandas(self) -> Any:
        """Return the edges of `to_numpy` as a frame. It needs pandas.

        Returns
        -------
        pandas.DataFrame
        """
        return import_module("pandas").DataFrame(self.to_numpy())

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.to_numpy(), dtype)
