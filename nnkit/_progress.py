"""Progress bars for loops that are written in Python. tqdm is imported only to show one."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager


def counted(items: Iterable[int], verbose: object, label: str) -> Iterable[int]:
    """Pass the items on, with a bar if `verbose`."""
    if not verbose:
        return items
    from tqdm import tqdm

    return tqdm(items, desc=label)


@contextmanager
def progress(total: int, verbose: object, label: str) -> Iterator[Callable[[int], object]]:
    """Give a function that takes how much is done, and shows it if `verbose`."""
    if not verbose:
        yield lambda done: None
        return
    from tqdm import tqdm

    with tqdm(total=total, desc=label) as bar:
        yield lambda done: bar.update(done - bar.n)
