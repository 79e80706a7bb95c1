import re
import runpy
import shlex
from pathlib import Path

import pytest
from small import ROOT
from typer.main import get_command

from al_workflows.cli.app import app
from al_workflows.cli.options import with_launchpad_value

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```(?:{language})\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "console|python")], ids=lambda page: page.name
)
def test_the_examples_run(page, alw):
    Path("configs").symlink_to(ROOT / "configs")
    names = {}
    for block in blocks(page, "console|python"):
        if not block.startswith("$"):
            exec(block, names)
        for command in re.findall(r"^\$ alw (.*)", block, re.MULTILINE):
            code, _, err = alw(*shlex.split(command, comments=True))
            assert code == 0, err


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "bash")], ids=lambda page: page.name)
def test_commands_that_need_the_users_files_or_a_cluster_are_well_formed(page):
    for line in re.findall(r"^alw (.*)", "".join(blocks(page, "bash")), re.MULTILINE):
        name, *arguments = with_launchpad_value(shlex.split(line, comments=True))
        assert get_command(app).commands[name].make_context(name, arguments).params


def test_the_api_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts/make_api.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "run scripts/make_api.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^):#]+)#?([\w-]*)\)", page.read_text(encoding="utf-8")):
        assert (page.parent / path).exists()
        if anchor:
            text = (page.parent / path).read_text(encoding="utf-8").lower().replace(",", "")
            assert f"# {anchor.replace('-', ' ')}\n" in text
