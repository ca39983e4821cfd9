"""The manual: its examples run, its links lead somewhere, and its reference is complete."""

import re
from pathlib import Path

import pytest
import typer

import adawarp_monai
from adawarp_monai.cli.main import app
from adawarp_monai.workflows.own_data import outcome
from tests.manual import inputs, shell
from tests.manual.pages import FENCE, PAGES, ROOT, anchors, examples_in, name_of

# How a command starts, or a page whose commands are all left out.
NOT_RUN = {
    r"pip (install|wheel) |python3 -m venv |\. \.venv/": "It installs, which `make test-install` checks",
    r"make (demo|test|lint)|\.ci/run": "It installs, and most of these run this very test",
    r"(ADAWARP_DATA=\S+ )?(make bench|make results|python -m tests\.benchmarks)": "It is a long benchmark",
    r"torchrun --nnodes": "It needs several machines",
    r"tensorboard ": "It is a server that runs until it is stopped",
    r"docs/publishing\.md": "It publishes, and needs the owner's accounts",
}
FROM_NOTHING = "docs/getting-started.md"  # its reader has no files
REFERENCE = (ROOT / "docs/reference.md").read_text()


def excuses(page, example):
    return {start for start in NOT_RUN if re.match(start, example.code) or re.match(start, name_of(page))}


def runnable(page):
    return [example for example in examples_in(page.read_text()) if not excuses(page, example)]


def without_figures(text):
    """They vary a little with the processor."""
    return re.sub(r"\d+\.\d+", "#", text)


def follow(example, namespace):
    if example.is_python:
        if "import ants" in example.code:
            pytest.importorskip("ants")
        exec(example.code, namespace)
    else:
        printed = without_figures(shell.run(example.code))
        for line in example.prints:
            assert without_figures(line).removesuffix("...") in printed


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("page", [page for page in PAGES if runnable(page)], ids=name_of)
def test_a_reader_can_follow_the_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(outcome, "_LEAST_GAIN", -9)  # training is cut too short to learn
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    namespace = {"__name__": "__main__"}
    for example in runnable(page):
        print(f"\n>>> {example.code}")
        if name_of(page) != FROM_NOTHING:
            inputs.provide(example.code)
        follow(example, namespace)


def test_an_unknown_command_or_kind_of_block_fails():
    [example] = examples_in("```sh\n# a comment\nfrobnicate --network_def#bins \\\n    2  # another\n```")
    assert example.code == "frobnicate --network_def#bins 2"
    with pytest.raises(ValueError, match="NOT_RUN"):
        follow(example, {})
    with pytest.raises(ValueError, match="Mark this block"):
        list(examples_in("```\nadawarp models\n```"))


def test_every_excuse_is_needed():
    used = (excuses(page, example) for page in PAGES for example in examples_in(page.read_text()))
    assert set().union(*used) == NOT_RUN.keys()


def test_links_lead_somewhere():
    def leads_somewhere(page, link):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([^):]+)\)", FENCE.sub("", page.read_text()))]
    assert links
    assert not [(name_of(page), link) for page, link in links if not leads_somewhere(page, link)]


def test_the_architecture_names_every_layer_and_real_files():
    text, package = (ROOT / "docs/architecture.md").read_text(), Path(adawarp_monai.__file__).parent
    assert not [path.parent.name for path in package.glob("*/__init__.py") if f"`{path.parent.name}`" not in text]
    files = re.findall(r"`([\w/]+\.pyi?)`", text)
    assert files and not [name for name in files if not (package / name).exists() and not (ROOT / name).exists()]


def test_the_reference_has_every_command_and_option():
    rows = dict(re.findall(r"(?m)^\| `adawarp (\w+)(.*)", REFERENCE))
    commands = typer.main.get_command(app).commands
    assert rows.keys() == commands.keys()
    for name, command in commands.items():
        listed = set(re.findall(r"`(--[\w-]+)`", rows[name]))
        spellings = [{*option.opts, *option.secondary_opts} for option in command.params if option.opts[0][0] == "-"]
        assert listed <= set().union(*spellings), name
        assert all(spelling & (listed | {"--output", "--overwrite"}) for spelling in spellings), name


def test_the_reference_has_every_public_name_and_each_loads():
    section = REFERENCE.split("\n## Python\n")[1].split("\n## ")[0]
    listed = re.findall(r"`(\w+)`", " ".join(re.findall(r"(?m)^\| ([^|]*)", section)))
    assert sorted(listed) == sorted(adawarp_monai.__all__)
    assert all(callable(getattr(adawarp_monai, name)) for name in listed)
