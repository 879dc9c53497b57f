"""Runs a script's `main` once for each list of arguments, so that it imports and compiles once.

Usage: batch.py MODULE "ARGUMENTS" ["ARGUMENTS" ...]
"""

import importlib
import sys

if __name__ == "__main__":
    name, *runs = sys.argv[1:]
    module = importlib.import_module(name)
    for arguments in runs:
        sys.argv = [name, *arguments.split()]
        module.main()
