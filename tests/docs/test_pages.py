"""The manual's examples run, and its reference is complete."""

import re
from importlib.util import find_spec
from pathlib import Path

import pytest

import qiskit_boolean_vqml
from qiskit_boolean_vqml import library, visualization

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def examples(page):
    """Return a page's Python blocks, padded so that a traceback shows the page's own lines."""
    text = page.read_text(encoding="utf-8")
    return ["\n" * text.count("\n", 0, block.start(1)) + block[1] for block in BLOCK.finditer(text)]


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for example in examples(page):
        if "import torch" not in example or find_spec("torch"):
            exec(compile(example, page, "exec"), namespace)


def test_the_reference_lists_every_public_name():
    listed = (ROOT / "docs/api.rst").read_text(encoding="utf-8")
    names = {*qiskit_boolean_vqml.__all__, *visualization.__all__, *library.__all__, "TorchQNN"}
    missing = names - set(re.findall(r"^   (?:~[\w.]+\.)?(\w+)$", listed, re.MULTILINE))
    assert missing <= {"EmbeddingLike"}
