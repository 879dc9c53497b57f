"""The source front end: finds a function's source, and makes a function from a changed tree."""

from worldfork.rewrite.build import Rewriter, Template
from worldfork.rewrite.source import NotRewritable

__all__ = ["NotRewritable", "Rewriter", "Template"]
