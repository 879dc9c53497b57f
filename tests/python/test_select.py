import pytest

import worldfork as wf
from worldfork import select

ADDRESSES = [("s", 0, "x"), ("s", 0, "y"), ("s", 1, "x"), "m"]


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        (select.pattern("s", "*", "x"), [0, 2]),
        (select.pattern("s", ...), []),
        (select.prefix("s"), [0, 1, 2]),
        (select.prefix("s", 0), [0, 1]),
        (select.name("m", ("s", "x")), [0, 2, 3]),
        (select.name(("s", 1, "x")), [2]),
        (select.name("s"), []),
        (select.addresses(("s", "x"), "m"), [3]),
        (select.prefix("s") & ~select.name(("s", "y")), [0, 2]),
        (select.name("m") | select.pattern("*", 1, "*"), [2, 3]),
        (select.where(lambda address, kind: kind == "sample" and address[-1] == "y"), [1]),
        (select.kind("observe") | select.none(), []),
        (select.kind("sample") & select.all(), [0, 1, 2, 3]),
    ],
)
def test_selects(selector, expected):
    assert [i for i, address in enumerate(ADDRESSES) if selector(address)] == expected


def test_unknown_kind_is_refused():
    with pytest.raises(wf.OptionError, match="'latent'"):
        select.kind("latent")
