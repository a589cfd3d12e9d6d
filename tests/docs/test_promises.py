"""docs/internals/promises.md names only tests that exist."""

import re

import pytest

from harness import ROOT


def defined_tests():
    names = set()
    for path in (ROOT / "tests").rglob("*.cpp"):
        found = re.findall(r"^TEST(?:_F|_P)?\(\s*(\w+),\s*(\w+)\)", path.read_text(), re.MULTILINE)
        names.update(f"{suite}.{name}" for suite, name in found)
    for path in (ROOT / "tests").rglob("*.py"):
        names.update(re.findall(r"^def (test_\w+)\(", path.read_text(), re.MULTILINE))
        names.update(re.findall(r"^@case\b.*\ndef (\w+)\(", path.read_text(), re.MULTILINE))
    return names


def test_each_promise_names_tests_that_exist():
    page = (ROOT / "docs/internals/promises.md").read_text()
    rows = re.findall(r"^\| (?!Promise \|)(.+) \| (.*) \|$", page, re.MULTILINE)
    assert len(rows) == page.count("\n| ") - page.count("\n| Promise |") > 0
    named = {name.strip("`") for _, tests in rows for name in tests.split(", ")}
    named.update(re.findall(r"`(test_\w+)`", page))
    assert named - defined_tests() == set()


@pytest.mark.parametrize(
    ("guide", "sentence", "source", "constant"),
    [
        ("failures", "{} s more through a relay", "relay_server", r"kReturnTime\{(.+)\}"),
        ("security", "each for {} s", "relay_server", r"kProofTime\{(.+)\}"),
        ("security", "| {} KiB", "relay_socket", r"kSpliceBufferBytes = .*\{(.+)\} << 10"),
    ],
)
def test_the_guides_give_the_relays_constants(guide, sentence, source, constant):
    [value] = re.findall(constant, (ROOT / f"runtime/relay/{source}.cpp").read_text())
    assert sentence.format(value) in (ROOT / f"docs/guides/{guide}.md").read_text()
