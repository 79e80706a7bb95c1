import re
import shlex

import pytest
from small import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```(?:{language})\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "console|python")], ids=lambda page: page.name
)
def test_the_examples_run(page, alw):
    for command in re.findall(r"^\$ alw (.*)", "".join(blocks(page, "console")), re.MULTILINE):
        code, _, err = alw(*shlex.split(command))
        assert code == 0, err
    exec("\n".join(blocks(page, "python")), {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^):#]+)#?([\w-]*)\)", page.read_text(encoding="utf-8")):
        assert (page.parent / path).exists()
        if anchor:
            assert (
                f"# {anchor.replace('-', ' ')}\n" in (page.parent / path).read_text(encoding="utf-8").lower()
            )
