"""Short ways to write the trees that transforms add."""

import ast

SUPPORT = ".wf"
"""The variable that holds a transform's helpers."""


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def store(name: str) -> ast.Name:
    return ast.Name(name, ast.Store())


def assign(name: str, value: ast.expr) -> ast.Assign:
    return ast.Assign([store(name)], value)


def support(name: str, *arguments: ast.expr) -> ast.Call:
    """A call of one of the helpers."""
    return ast.Call(ast.Attribute(load(SUPPORT), name, ast.Load()), list(arguments), [])
