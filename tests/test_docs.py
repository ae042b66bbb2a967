"""The manual's Python examples run, and its links lead somewhere."""

import re

import pytest

from support import REPO

PAGES = [REPO / "README.md", *sorted(REPO.glob("docs/*.md"))]


@pytest.mark.parametrize("page", ["README.md", "docs/plugins.md", "docs/pairs.md", "docs/python.md"])
def test_python_examples_run(page):
    examples = re.findall(r"```python\n(.*?)```", (REPO / page).read_text(), re.DOTALL)
    assert examples
    for example in examples:
        exec(example, {"__name__": "example"})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
