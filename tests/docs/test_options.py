"""docs/reference/options.md agrees with the option table."""

import re

import rumor
from harness import ROOT
from rumor import _core

# Properties of the native class that are no options for users.
INTERNAL = {"keep_defaults", "reduces_gradients"}
ONLY_IN_CPP = {"interrupted"}

ROWS = re.findall(
    r"^\| `(\w+)` \| (.*?) \| .* \|$",
    "\n".join(
        re.findall(
            r"^\| \w+ \| Default \|.*\n((?:\|.*\n?)+)",
            (ROOT / "docs/reference/options.md").read_text(),
            re.M,
        )
    ),
    re.M,
)


def literal_in(cell):
    """The default that a cell such as "`keep`", "0, for all" or "none" gives, or else None."""
    match = re.fullmatch(r"(?:`([a-z][^`]*)`|(\d[\d.]*)(?: s)?|([Nn]one))(?:[,:] .*)?", cell)
    if not match:
        return None
    word, number, _ = match.groups()
    return float(number) if number else {"true": True, "false": False}.get(word, word or "")


def test_the_page_lists_each_option_once():
    assert sorted(name for name, _ in ROWS) == sorted(
        {*rumor.Options.__annotations__, *ONLY_IN_CPP}
    )


def test_python_has_a_keyword_for_each_option_of_the_table():
    native = {name for name, it in vars(_core.Options).items() if isinstance(it, property)}
    assert native - INTERNAL == set(rumor.Options.__annotations__)


def test_the_defaults_on_the_page_are_the_real_ones():
    defaults = _core.Options()
    shown = {name: literal_in(cell) for name, cell in ROWS if name not in ONLY_IN_CPP}
    shown = {name: it for name, it in shown.items() if it is not None}
    real = {name: getattr(defaults, name) for name in shown}
    real = {name: "" if it in (None, {}) else it for name, it in real.items()}
    real["interval"] = float(real["interval"])
    assert shown == real
    # A page whose cells this test can no longer read must not pass.
    assert len(shown) >= 20
