import ast
import functools
import gc
import importlib.util
import math
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

from worldfork.rewrite import NotRewritable, Rewriter, source


def double_numbers(tree, function):
    class Doubler(ast.NodeTransformer):
        def visit_Constant(self, node):
            if type(node.value) is not int:
                return node
            return ast.Call(ast.Name(".twice", ast.Load()), [node], [])

    Doubler().visit(tree)


@pytest.fixture
def doubled():
    return Rewriter(double_numbers, {".twice": lambda n: 2 * n})


def countdown(n, step=1, *, floor=0):
    return math.floor(5) if n <= floor else countdown(n - step)


class Base:
    def size(self):
        return 100


class Box(Base):
    __hidden = 7

    def size(self):
        return super().size() + self.__hidden + Box.__hidden + 1

    def __call__(self, n):
        return n + 1


def plus_ten(function):
    @functools.wraps(function)
    def wrapper():
        return function() + 10

    return wrapper


@plus_ten
def decorated():
    return 1


def test_globals_and_defaults_are_kept(doubled):
    assert doubled(countdown)(0) == 10
    assert doubled(countdown)(1) == 5
    assert doubled(countdown).__qualname__ == "countdown"


def test_the_closure_is_shared(doubled):
    total = 0

    def add():
        nonlocal total
        total += 1

    doubled(add)()
    add()
    assert total == 3


def test_methods_partials_and_callable_objects(doubled):
    assert doubled(Box().size)() == 116
    assert doubled(functools.partial(Box(), n=5))() == 7
    with pytest.raises(NotRewritable, match="not written in Python"):
        doubled(math.exp)


def test_a_decorated_function_is_its_wrapper(doubled):
    assert doubled(decorated)() == 21
    assert doubled(decorated.__wrapped__)() == 2


def test_lambdas_on_one_line(doubled):
    first, second, nested = lambda: 1, lambda: 2, lambda: lambda: 3
    assert [doubled(f)() for f in (first, second, nested())] == [2, 4, 6]
    assert doubled(nested)()() == 6


def test_a_function_made_by_a_twin_can_be_rewritten(doubled):
    def outer():
        return lambda: math.floor(3)

    assert Rewriter(lambda tree, function: None, {})(outer)()() == 3
    assert doubled(Rewriter(lambda tree, function: None, {})(outer)())() == 6


def test_tracebacks_show_the_original_line(doubled):
    def broken():
        return 1 / 0

    with pytest.raises(ZeroDivisionError) as caught:
        doubled(broken)()
    last = traceback.extract_tb(caught.tb)[-1]
    assert (last.filename, last.name, last.line) == (__file__, "broken", "return 1 / 0")


def test_code_is_rewritten_once(doubled):
    assert doubled.template(countdown) is doubled.template(countdown)


def test_edited_and_missing_source_is_refused(doubled, tmp_path):
    path = tmp_path / "edited.py"
    path.write_text("def f():\n    return 1\n")
    spec = importlib.util.spec_from_file_location("edited", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    path.write_text("def f():\n    return 3\n")
    with pytest.raises(NotRewritable, match="does not match"):
        doubled(module.f)
    with pytest.raises(NotRewritable, match="not available"):
        doubled(eval("lambda: 1"))


def test_sources_are_parsed_on_several_threads():
    """Python 3.11 fails if a collection lets another thread parse meanwhile."""

    def parse_at(depth):
        return parse_at(depth - 1) if depth else source.parse("x = [1, (2, 3)]\n" * 300)

    gc.callbacks.append(let_go := lambda *_: time.sleep(1e-4))
    try:
        with ThreadPoolExecutor(4) as pool:
            assert {len(tree.body) for tree in pool.map(parse_at, range(12))} == {300}
    finally:
        gc.callbacks.remove(let_go)
