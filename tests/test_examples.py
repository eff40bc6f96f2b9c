"""Every script in examples/ runs, and gets its task right."""

import re
import runpy
from pathlib import Path

import pytest

from nnkit import plot

EXPECTED = {
    "colours": r" 1?\d levels off",
    "digits": r"9[7-9]% of new digits",
    "fingerprints": r"(?s)similarity of 0\.[7-9].*\d+ compounds .* in 5 series",
    "gallery": f"Drew {len(plot.__all__)} plots",
    "live_index": r"5,000 taxis are free. The mean pick-up was 1[3-7]\d m",
    "lsa": "Storm brings wind and heavy rain",
    "mixed_table": r"(?s)(family.*){3}segments: 0\.9.*its spend.* 0 are left",
    "near_duplicates": r"^100 groups hold 300 of 30,200 rows.* \[0, 30000, 30100\]",
    "nearest_city": r"(?s)Albatross is 300 km from Suva.*Petrel is \d+ km from Anchorage",
    "one_graph": "10 clusters",
    "periodic_box": r"(?s)In the box, 3 groups.*In open space, 11 groups",
    "quickstart": "Paris, 26. km",
    "semantic_search": r"(?s)sailing.*Now.*baking.*19,000 articles.* (9[5-9]|100)% of",
    "topics": "bank, prices, rates",
    "unmix": r"Found 3 signals.* 1\.00",
}


@pytest.mark.parametrize(
    "script", sorted(Path(__file__).parents[1].glob("examples/*.py")), ids=lambda path: path.stem
)
def test_example(script, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [script.name])
    runpy.run_path(str(script), run_name="__main__")
    assert re.search(EXPECTED[script.stem], capsys.readouterr().out)
