"""Runs a script's `main` once for each list of arguments, so that it imports and compiles once.

Usage: batch.py MODULE '[["ARGUMENT", ...], ...]'
"""

import importlib
import json
import sys

if __name__ == "__main__":
    name, runs = sys.argv[1:]
    module = importlib.import_module(name)
    for arguments in json.loads(runs):
        sys.argv = [name, *arguments]
        module.main()
