"""How far the search for what a model can reach goes."""

import sysconfig

import pytest

from worldfork._checks.reach import Reach


def chain(package, folder):
    """The first of a thousand functions, each of which calls the next."""
    source = "".join(f"def f{i}(): return f{i + 1}()\n" for i in range(1000))
    namespace = {"__name__": package}
    exec(compile(source, f"{folder}/{package}.py", "exec"), namespace)
    return namespace["f0"]


@pytest.mark.parametrize("installed", [True, False])
def test_only_a_large_installed_package_is_cut_short(installed):
    first = chain("large", sysconfig.get_path("purelib") if installed else "project")
    reached = len(Reach(lambda: first(), ()).variables)
    whole = len(Reach(first, ()).variables)  # as the model's own package
    assert whole > 1000
    assert reached < whole / 4 if installed else reached > whole
