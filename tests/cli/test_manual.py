import ast
import re
import tomllib

import pytest

from support.project import REPOSITORY

PAGES = [*sorted(REPOSITORY.glob("*.md")), *sorted(REPOSITORY.glob("docs/*.md"))]
EXAMPLES = [text for page in PAGES for text in re.findall(r"```toml\n(.*?)```", page.read_text(), re.DOTALL)]


@pytest.mark.parametrize("text", EXAMPLES, ids=lambda text: text.partition("\n")[0])
def test_each_toml_example_is_valid(project, text):
    project.write(text[2:].partition("\n")[0] if text.startswith("# .tfci/") else "tfci.toml", text)
    assert "No mistakes" in project.tfci("profiles", "check").out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


def test_the_changelog_begins_with_this_version():
    version = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["version"]
    assert re.search(r"(?m)^## (.*)", (REPOSITORY / "CHANGELOG.md").read_text())[1] == version


def wording(node):
    """The text of a string in the code, with … for each value that is put into it."""
    if isinstance(node, ast.JoinedStr):
        return "".join(part.value if isinstance(part, ast.Constant) else "…" for part in node.values)
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def test_each_message_in_troubleshooting_is_in_the_code():
    _, _, sections = (REPOSITORY / "docs/troubleshooting.md").read_text().partition("\n## ")
    quoted = re.findall(r"(?m)^\| `(.+?)` \|", sections)
    trees = (ast.parse(path.read_text()) for path in REPOSITORY.glob("tfci/**/*.py"))
    strings = "\n".join(filter(None, (wording(node) for tree in trees for node in ast.walk(tree))))
    assert quoted
    # A … at either end may also stand for words that the page leaves out.
    assert [message for message in quoted if message.strip("…") not in strings] == []
