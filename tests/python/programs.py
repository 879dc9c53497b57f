"""Random programs from a grammar of ordinary Python, and their plain execution."""

import contextlib
import linecache
import random
import re
from types import SimpleNamespace

import numpy as np

import worldfork as wf

DATA = [0.3, -0.8, 1.1]
PUSHED = 0.25

PRELUDE = """\
import math
import numpy as np
from worldfork import dist

TABLE = [0.5, -1.0, 2.0]
GRID = np.array([[0.1, 0.9], [-0.4, 0.2], [1.5, -0.7]])

def noisy(key, x, *, scale=1.0):
    z = wf.sample((*key, "z"), dist.Normal(x, scale))
    wf.observe((*key, "y"), dist.Normal(z, 2.0), 0.25)
    return math.tanh(z)

def descend(key, x, depth):
    if depth == 0:
        return x
    return noisy((*key, depth), x) - 0.5 * descend(key, x / 2, depth - 1)

def grow(key, x):
    if len(key) < 9 and wf.sample((*key, "split"), dist.Bernoulli(0.4)):
        return grow((*key, 0), x) * 0.5 + grow((*key, 1), noisy(key, x)) * 0.5
    return x

class Walker:
    def __init__(self, x):
        self.x = x

    def step(self, key, push):
        self.x += noisy(key, push)
        return self.x

def model(data):
    a = wf.sample("a", dist.Normal(0.0, 1.0))
    b = wf.sample("b", dist.Uniform(-1.0, 1.0))
    k = wf.sample("k", dist.DiscreteUniform(0, 2))
    c, total = 0.5, 0.0
    out = np.zeros(3)
    view = out[1:]
    state = {"u": 0.1, "v": a}
    history = [0.0, 0.1, 0.2, b]
    walker = Walker(b)

    def bump(key, x):
        nonlocal total
        total += noisy(key, x)
        return total

"""
RESULT = """\
    return [a, b, c, k, total, out[0], out[1], out[2], view[0], state["u"], state["v"], walker.x,
            len(history), sum(history)]
"""


class Grammar:
    """Writes one program. If `recordable`, it keeps to what a graph can hold."""

    def __init__(self, seed, recordable):
        self.random, self.recordable = random.Random(seed), recordable
        self.count = 0
        self.indices = []  # of the enclosing loops
        self.masked = False  # inside a branch on a latent

    def pick(self, *options):
        """One of the options. Those that are functions are called only if they are chosen."""
        option = self.random.choice(options)
        return option() if callable(option) else option

    def fresh(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def key(self):
        return f"({self.fresh('s')!r}, {', '.join(self.indices)})"

    @contextlib.contextmanager
    def inside(self, index=None, masked=False):
        before = self.indices, self.masked
        self.indices = self.indices + [index] * (index is not None)
        self.masked = self.masked or masked
        yield
        self.indices, self.masked = before

    @property
    def may_change_objects(self):
        return not (self.recordable and self.masked)

    def atom(self):
        number = repr(round(self.random.uniform(-2, 2), 2))
        places = ("out[1]", "view[1]", 'state["u"]', "walker.x", "history[-1]", "history[1]")
        lookups = ("TABLE[k]", "data[k]", "GRID[k, 1]")
        return self.pick("a", "b", "c", "total", number, self.pick(*places), self.pick(*lookups))

    def real(self, depth=2):
        if depth == 0:
            return self.atom()

        def x():
            return self.real(depth - 1)

        def guarded():
            with self.inside(masked=True):
                return x()

        return self.pick(
            self.atom,
            lambda: f"({x()} {self.pick('+', '-', '*')} {x()})",
            lambda: f"math.{self.pick('tanh', 'sin', 'atan')}({x()})",
            lambda: f"math.{self.pick('log', 'sqrt')}(1 + abs({x()}))",
            lambda: f"{self.pick('min', 'max')}({x()}, {x()})",
            lambda: f"({guarded()} if {self.condition(depth - 1)} else {guarded()})",
            lambda: f"np.array([{x()}, {x()}]).sum()",
            lambda: f"({x()}, {x()})[{self.pick('0', '1')}]",
            lambda: self.call(x),
            lambda: self.call(x),
        )

    def call(self, x):
        """An expression with sites in it."""

        def over_data(form):
            index = self.fresh("j")
            with self.inside(index):
                return form.format(f"noisy({self.key()}, {x()} + data[{index}])", index)

        options = [
            lambda: f"wf.sample({self.key()}, dist.Normal(math.tanh({x()}), 1.0))",
            lambda: f"wf.deterministic({self.key()}, math.tanh({x()}))",
            lambda: f"noisy({self.key()}, scale=1.5, x=math.tanh({x()}))",
            lambda: f"noisy(*[{self.key()}, {x()}], **{{'scale': 2 + math.sin({x()})}})",
            lambda: f"descend({self.key()}, {x()}, 2)",
            lambda: f"(lambda v: noisy({self.key()}, v))({x()})",
            lambda: over_data("sum({0} for {1} in range(2))"),
            lambda: over_data("[{0} for {1} in range(3) if {1} != 1][-1]"),
            lambda: over_data("{{{1}: {0} for {1} in (0, 2)}}[0]"),
        ]
        if self.may_change_objects:
            options.append(lambda: f"bump({self.key()}, {x()})")
            options.append(lambda: f"walker.step({self.key()}, {x()})")
        if not self.recordable:
            options.append(lambda: f"grow({self.key()}, {x()})")
        return self.pick(*options)

    def condition(self, depth=1):
        def comparison():
            # The offset keeps rounding from deciding a tie.
            return f"{self.real(depth)} {self.pick('<', '>')} {self.real(depth)} + 0.013"

        def later():
            with self.inside(masked=True):
                return comparison()

        return self.pick(
            comparison,
            lambda: f"k == {self.pick('0', '1', '2')}",
            lambda: f"({comparison()} {self.pick('and', 'or')} {later()})",
            lambda: f"not ({comparison()})",
            lambda: f"-0.513 < {self.real(depth)} < 0.713",
            lambda: f"wf.sample({self.key()}, dist.Bernoulli(0.5))",
        )

    def block(self, depth, length=None):
        count = length or self.random.randint(1, 2)
        return [f"    {line}" for _ in range(count) for line in self.statement(depth)]

    def statement(self, depth):
        def value():
            return f"math.tanh({self.real()})"

        options = [
            lambda: [f"{self.pick('a', 'b', 'c')} = {value()}"],
            lambda: [f"{self.pick('a', 'c', 'total')} {self.pick('+=', '-=')} {value()}"],
            lambda: [f"a, c = {value()}, {value()}"],
            lambda: [
                f"{self.pick('out[0]', 'out[1]', 'view[1]')} {self.pick('=', '+=')} {value()}"
            ],
            lambda: [f"k = wf.sample({self.key()}, dist.Categorical([0.2, 0.5, 0.3]))"],
            lambda: [f"wf.observe({self.key()}, dist.Normal({value()}, 1.0), data[1])"],
            lambda: [f"wf.factor({self.key()}, {value()}, barrier={self.pick('True', 'False')})"],
        ]
        if self.may_change_objects:
            options.append(lambda: [f"history.append({value()})"])
            options.append(lambda: [f"state[{self.pick('u', 'v')!r}] += {value()}"])
        if not self.recordable:
            options.append(
                lambda: [f"out[wf.sample({self.key()}, dist.Bernoulli(0.5))] += {value()}"]
            )
        if depth > 0:
            compound = [
                self.branch,
                self.branch,
                self.loop,
                self.loop,
                self.latent_loop,
                self.scope,
            ]
            compound += [] if self.masked and self.recordable else [self.scan, self.cleanup]
            compound += [] if self.recordable else [self.handler, self.match, self.open_loop]
            options += [lambda make=make: make(depth - 1) for make in compound]
        return self.pick(*options)

    def branch(self, depth):
        lines = [f"if {self.condition()}:"]
        with self.inside(masked=True):
            lines += self.block(depth)
            if self.random.random() < 0.3:
                lines += [f"elif {self.condition()}:", *self.block(depth)]
            if self.random.random() < 0.7:  # one address in both branches
                key = self.key()
                lines += [f"    c = wf.sample({key}, dist.Normal(1.0, 0.5))", "else:"]
                lines += [f"    b = wf.sample({key}, dist.Normal(-1.0, 2.0))", *self.block(depth)]
        return lines

    def loop(self, depth):
        index = self.fresh("i")
        lines = self.pick(
            [f"for {index} in range(2):"],
            [f"for {index}, item in enumerate(data):", "    c += item"],
            [f"for {index}, item in zip((0, 1, 2), GRID):", "    c += item[0]"],
            [f"for {index} in {{0: 1.0, 1: 2.0}}:"],
        )
        with self.inside(index):
            lines += self.block(depth)
            if self.random.random() < 0.5:
                test = f"{index} == 1" if self.recordable else self.condition()
                lines += [f"    if {test}:", f"        {self.pick('break', 'continue')}"]
                lines += self.block(depth)
        return lines + (["else:", *self.block(depth)] if self.random.random() < 0.3 else [])

    def latent_loop(self, depth):
        """Its length depends on a latent, and its state is scalar."""
        n = self.fresh("n")
        return self.pick(
            [f"for {n} in range(k + 1):", f"    c = math.tanh(c * {n} + {self.atom()})"],
            [f"{n} = abs(math.tanh(a))", f"while {n} < 2.013:", f"    {n} += 0.7", "    c -= 0.1"],
        )

    def open_loop(self, depth):
        index = self.fresh("i")
        with self.inside(index):
            lines = [
                f"{index} = 0",
                f"while {index} < 2 and {self.condition()}:",
                f"    {index} += 1",
            ]
            lines += self.block(depth)
        return [*lines, "else:", *self.block(depth)]

    def scope(self, depth):
        return [f"with wf.scope({self.fresh('region')!r}):", *self.block(depth)]

    def scan(self, depth):
        step = f"lambda x, y: (noisy({self.key()}, x + y), 2 * x)"
        return [f"c, outs = wf.scan({step}, math.tanh({self.real(1)}), data)", "a = outs[1]"]

    def cleanup(self, depth):
        return ["try:", *self.block(depth), "finally:", "    total += 0.25"]

    def handler(self, depth):
        lines = ["try:", *self.block(depth), f"    if {self.condition()}:"]
        lines += [f"        raise ValueError({self.real(1)})", "except KeyError:", "    c = 9.0"]
        error = self.fresh("error")
        lines += [f"except ValueError as {error}:", *self.block(depth)]
        return [*lines, f"    c = math.tanh({error}.args[0])", "else:", *self.block(depth)]

    def match(self, depth):
        lines = [f"match wf.sample({self.key()}, dist.DiscreteUniform(0, 3)):"]
        for pattern in ("0", "1 | 2 if a > 0"):
            lines += [f"    case {pattern}:", *(f"    {line}" for line in self.block(depth))]
        return lines


class Program:
    """A random model of `DATA`. It returns a list of numbers.

    A `live` one waits for `PUSHED` wherever the others observe.
    """

    def __init__(self, seed, *, recordable=False, live=False):
        body = Grammar(seed, recordable).block(depth=2, length=4)
        self.source = PRELUDE + "\n".join(body) + "\n" + RESULT
        if live:
            self.source = re.sub(
                r"wf.observe(.*), (0.25|data\[1\])\)", r"wf.stream\1)", self.source
            )
        name = f"<program {seed} {recordable} {live}>"
        linecache.cache[name] = (len(self.source), None, self.source.splitlines(True), name)
        self._code = compile(self.source, name, "exec")
        self.model = self._load(wf)

    def _load(self, sites):
        namespace = {"__name__": "program", "wf": sites}
        exec(self._code, namespace)
        return namespace["model"]

    def run_plainly(self, latents):
        """Run it with no engine, each latent taken from a mapping by address.

        Returns the value, and the log density of each site by address, in the order they came.
        """
        densities, scopes, steps = {}, [], []

        def visit(name, density):
            address = (*scopes, *(name if isinstance(name, tuple) else (name,)), *steps)
            address = address if len(address) > 1 else address[0]
            assert address not in densities
            densities[address] = float(density(address))
            return address

        def sample(name, d):
            return latents[visit(name, lambda address: d.log_prob(latents[address]))]

        def deterministic(name, value):
            visit(name, lambda _: 0.0)
            return value

        @contextlib.contextmanager
        def scope(name):
            scopes.append(name)
            try:
                yield
            finally:
                scopes.pop()

        def scan(step, carry, xs):
            outs = []
            for t, x in enumerate(xs):
                steps.append(t)
                carry, out = step(carry, x)
                outs.append(out)
                steps.pop()
            return carry, np.array(outs)

        sites = SimpleNamespace(
            sample=sample,
            observe=lambda name, d, value: visit(name, lambda _: d.log_prob(value)),
            stream=lambda name, d: visit(name, lambda _: d.log_prob(PUSHED)),
            factor=lambda name, weight, barrier: visit(name, lambda _: weight),
            deterministic=deterministic,
            scope=scope,
            scan=scan,
        )
        return self._load(sites)(DATA), densities
