"""The sections of the manual that benchmarks write."""

from pathlib import Path


def _parts(page: Path, name: str) -> tuple[str, str, str]:
    start, end = f"<!-- {name}: start -->\n", f"<!-- {name}: end -->"
    before, rest = page.read_text().split(start)
    section, after = rest.split(end)
    return before + start, section, end + after


def read_section(page: Path, name: str) -> str:
    """Return the text between a section's two marks."""
    return _parts(page, name)[1]


def replace_section(page: Path, name: str, lines: list[str]) -> None:
    """Put these lines between a section's two marks."""
    before, _, after = _parts(page, name)
    page.write_text(before + "".join(f"{line}\n" for line in lines) + after)
