"""Each page's Python examples run, in order, as one script; and its links lead somewhere."""

import re

import pytest

from tests.support import ROOT, run

PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def examples(name):
    return re.findall(r"(?ms)^```python\n(.*?)^```", PAGES[name].read_text(encoding="utf-8"))


@pytest.mark.parametrize("name", [name for name in PAGES if examples(name)])
def test_examples_run(name, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(examples(name)), encoding="utf-8")
    assert "Traceback" not in run(tmp_path, "", program=["page.py"]).stderr


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_to_files(name):
    for link in re.findall(r"\]\((?!http|#)([^)#]+)", PAGES[name].read_text(encoding="utf-8")):
        assert (PAGES[name].parent / link).exists(), link
