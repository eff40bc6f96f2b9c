from nnkit._core.kdtree.build import Tree
from nnkit._core.metric.distance import Distance

def few_within(tree: Tree, distance: Distance, point: object, r: object) -> list[int] | None: ...
