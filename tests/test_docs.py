"""The docs' commands, Python and links still fit the product."""

import importlib
import re
from pathlib import Path

import pytest
import typer

from edge_infer.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("edge_infer/starter/*.md")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page):
    text = page.read_text()
    for line in re.findall(r"(?:^    |`)edge-infer ([^`#\n]+)", text, re.MULTILINE):
        command, words = typer.main.get_command(app), line.split()
        while words and hasattr(command, "commands") and words[0][0] != "-":
            command = command.commands[words.pop(0)]
        known = {name for parameter in command.params for name in (*parameter.opts, *parameter.secondary_opts)}
        assert set(re.findall(r"--[a-z-]+", line)) <= known, line
    for module, names in re.findall(r"^from (edge_infer\S*) import (.+)$", text, re.MULTILINE):
        assert all(hasattr(importlib.import_module(module), name) for name in names.split(", ")), module
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)$", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], anchor
