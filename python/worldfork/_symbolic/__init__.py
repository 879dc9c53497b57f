"""NumPy's behaviour for symbolic values. Importing this package completes the `Expr` type."""

from worldfork._symbolic import protocol

protocol.install()
