"""The links of the manual lead somewhere, and lead to every page."""

import functools
import re
from collections import Counter
from urllib.parse import unquote

import pytest

from harness import ROOT, run

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]


def without_code_blocks(text):
    return re.sub(r"^ *```.*?^ *```$", "", text, flags=re.M | re.S)


def links_in(text):
    """The relative targets of inline links, images, link definitions and HTML tags."""
    prose = re.sub(r"`[^`\n]*`", "", without_code_blocks(text))
    pattern = r'\]\(([^)\s]+)[^)]*\)|^\[[^\]^]+\]: +(\S+)|\b(?:href|src)="([^"]+)"'
    targets = ["".join(it) for it in re.findall(pattern, prose, re.M)]
    return [unquote(it) for it in targets if not re.match(r"[a-z]+:", it)]


def anchors_in(text):
    """The anchors that GitHub gives to a page's headings, and those that the page sets itself."""
    prose = without_code_blocks(text)
    anchors, seen = set(re.findall(r'<a (?:id|name)="([^"]+)"', prose)), Counter()
    for heading in re.findall(r"^#{1,6} +(.*?) *$", prose, re.M):
        words = re.sub(r"\]\([^)]*\)", "", heading).lower()
        anchor = re.sub(r"[^\w -]", "", words).replace(" ", "-")
        anchors.add(f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor)
        seen[anchor] += 1
    return anchors


@functools.cache
def anchors_of(page):
    return anchors_in(page.read_text())


def destination(page, link):
    path = link.partition("#")[0]
    return (page.parent / path).resolve() if path else page


def is_broken(page, link):
    file, anchor = destination(page, link), link.partition("#")[2]
    if not file.exists() or not file.is_relative_to(ROOT):
        return True
    return bool(anchor) and file.suffix == ".md" and anchor not in anchors_of(file)


@pytest.mark.parametrize("page", PAGES, ids=lambda it: str(it.relative_to(ROOT)))
def test_each_link_leads_to_a_file_and_a_heading(page):
    broken = [it for it in links_in(page.read_text()) if is_broken(page, it)]
    assert not broken, "\n".join(broken)


def test_each_page_that_the_sources_name_exists():
    pattern = r"(^|[^/[:alnum:]])docs/[[:alnum:]_/-]+\.(md|svg)(#[[:alnum:]_-]+)?"
    found = run("git", "grep", "--untracked", "-IoE", pattern, cwd=ROOT).stdout.splitlines()
    broken = [it for it in found if is_broken(ROOT / "README.md", it[it.rindex("docs/") :])]
    assert not broken, "\n".join(broken)


def test_each_page_can_be_reached_from_a_readme():
    waiting = [it for it in (ROOT / "README.md", ROOT / "docs" / "README.md") if it.exists()]
    reached = set(waiting)
    while waiting:
        page = waiting.pop()
        linked = {destination(page, it) for it in links_in(page.read_text())}
        waiting += linked.intersection(PAGES) - reached
        reached |= linked
    lost = [str(it.relative_to(ROOT)) for it in PAGES if it not in reached]
    assert not lost, "\n".join(lost)


def test_links_and_anchors_are_read_as_github_reads_them():
    text = (
        "# `rumor status`, at 10 Mbit/s\n## Again\n## Again\n"
        "```sh\n# A comment\n[no](a.md)\n```\n"
        "[`b`](b.md#c) `[no](d.md)` ![e](e.svg) [web](https://example.org)\n[f]: f.md\n"
    )
    assert anchors_in(text) == {"rumor-status-at-10-mbits", "again", "again-1"}
    assert links_in(text) == ["b.md#c", "e.svg", "f.md"]
    page = ROOT / "CONTRIBUTING.md"
    links = ["#contributing", "#no-such-heading", "LICENSE", "no-such-file"]
    assert [is_broken(page, it) for it in links] == [False, True, False, True]
