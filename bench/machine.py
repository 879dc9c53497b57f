"""The hardware, compiler and versions that a run finds."""

import datetime
import os
import platform
import re
import subprocess
from importlib.metadata import version
from pathlib import Path

from harness import HERE, Table, pinned
from worldfork import _core

PEERS = {
    "peers": ["numpy", "numba", "jax", "numpyro", "blackjax", "pymc", "nutpie", "cmdstanpy"],
    "particles": ["particles"],
    "pyro": ["pyro-ppl", "torch"],
}


def processor():
    text = Path("/proc/cpuinfo").read_text()
    found = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)", text, re.M))
    return f"{found['model name']} (family {found['cpu family']}, model {found['model']})"


def instructions():
    return {"avx512": "AVX-512", "avx2": "AVX2"}.get(_core.instruction_set(), "no AVX2")


def compiler():
    """As the extension's own binary names it. One from clang names GCC too, for its start files."""
    binary = Path(_core.__file__).read_bytes()
    clang = re.search(rb"clang version ([\d.]+)", binary)
    found = clang or re.search(rb"GCC: \([^\0]*\) ([\d.]+)", binary)
    return f"{'clang' if clang else 'GCC'} {found[1].decode()}" if found else "an unnamed compiler"


def caption():
    return f"{processor()}, {instructions()}, {compiler()}, {datetime.date.today()}."


def caches():
    for folder in sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*")):
        kind, level, size = ((folder / f).read_text().strip() for f in ("type", "level", "size"))
        if kind != "Instruction":
            yield f"L{level} {int(size.removesuffix('K')):,} kB"


def tables(setup):
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    libraries = f"Python {platform.python_version()}, NumPy {version('numpy')}"
    rows = [
        ["processor", f"{processor()}, {os.cpu_count()} cores, {instructions()}"],
        ["memory", ", ".join([f"{memory / 2**30:.0f} GB", *caches()])],
        ["system", f"{platform.system()}, {' '.join(platform.libc_ver())}"],
        ["worldfork", f"built by {compiler()}; {libraries}"],
    ]
    for option, names in PEERS.items():
        (found,) = pinned(getattr(setup, option), HERE / "peers" / "timing.py", *names)
        rows.append([f"`--{option}`", ", ".join(f"{name} {v}" for name, v in found.items())])
    makefile = (setup.cmdstan / "bin" / "cmdstan" / "makefile").read_text()
    rows.append(["`--stan`", "CmdStan " + re.search(r"CMDSTAN_VERSION := (\S+)", makefile)[1]])
    banner = subprocess.run(["jags"], input="exit\n", capture_output=True, text=True).stdout
    rows.append(["on the path", re.search(r"JAGS [\d.]+", banner)[0]])
    yield Table("machine", ["part", "found"], rows)
