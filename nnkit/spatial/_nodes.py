"""Read-only views of a tree's nodes, under the names that both of SciPy's trees give them."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nnkit._core.kdtree.build import Tree
    from nnkit._core.runtime.types import Doubles, Ids


class Node:
    """The points from `start_idx` to `end_idx` in the tree's `indices`, `children` in number."""

    def __init__(self, tree: Tree, data: Doubles, at: int, start: int) -> None:
        split, self._link, self.children, axis, self.level = tree.nodes[at].tolist()
        self.split: float = split
        self.split_dim: int = max(axis, -1)
        self.start_idx, self.end_idx = start, start + self.children
        self._tree, self._data = tree, data

    @property
    def indices(self) -> Ids:
        """The rows of its points."""
        return self._tree.rows[self.start_idx : self.end_idx].copy()

    @property
    def data_points(self) -> Doubles:
        """Its points."""
        return self._data[self.indices]

    @property
    def lesser(self) -> Node | None:
        """The child that is not above `split`; None for a leaf."""
        return self._child(0)

    @property
    def greater(self) -> Node | None:
        """The child that is not below `split`; None for a leaf."""
        return self._child(1)

    idx, less = indices, lesser

    def _child(self, side: int) -> Node | None:
        if self.split_dim < 0:
            return None
        start = self.start_idx + side * int(self._tree.nodes["count"][self._link])
        return node_at(self._tree, self._data, self._link + side, start)


class Leaf(Node):
    """A node without children."""


class Inner(Node):
    """A node that is cut at `split` along column `split_dim`."""


def node_at(tree: Tree, data: Doubles, at: int, start: int) -> Node:
    """Return a view of the node whose first slot is `start`."""
    return (Leaf if tree.nodes["axis"][at] < 0 else Inner)(tree, data, at, start)
