"""The manual's Python blocks run, and its links and test names exist."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXECUTABLE_BLOCK = re.compile(r"(?<!<!-- not executed -->\n)^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
"""A block with placeholders has that comment on the line above it."""


def read_code(page):
    """Return the page's executable blocks at their line numbers, so that a traceback points into the page."""
    text, code = page.read_text(encoding="utf-8"), ""
    for block in EXECUTABLE_BLOCK.finditer(text):
        code += "\n" * (text.count("\n", 0, block.start(1)) - code.count("\n")) + block[1]
    return code


@pytest.mark.parametrize("page", [page for page in PAGES if read_code(page)], ids=lambda page: page.name)
def test_python_blocks_run(page, working_directory):
    exec(compile(read_code(page), str(page), "exec"), {"__name__": "__main__"})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_named_tests_exist(page):
    text = re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)
    tests = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "tests").rglob("test_*.py"))
    assert [link for link in re.findall(r"]\((?!http)([^)#]+)", text) if not (page.parent / link).exists()] == []
    assert [name for name in re.findall(r"`(test_\w+)`", text) if f"def {name}(" not in tests] == []
