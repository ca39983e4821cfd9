import re
from pathlib import Path

import pytest

import adawarp_monai

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("bundles/*/docs/*.md")]


@pytest.mark.parametrize(
    "snippet", re.findall(r"```python\n(.*?)```", (ROOT / "docs/blocks.md").read_text(), re.DOTALL)
)
def test_the_block_examples_run(snippet):
    exec(snippet, {})


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())]
    assert links
    assert not [link for page, link in links if not (page.parent / link).exists()]


def test_every_public_name_loads():
    assert all(callable(getattr(adawarp_monai, name)) for name in adawarp_monai.__all__)
