from nnkit._core.kdtree.build import Tree
from nnkit._core.runtime.types import Ids

def live_slots(tree: Tree) -> Ids: ...
