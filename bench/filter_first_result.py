"""Filters a series of exchange rates once, and prints the log evidence.

Usage: filter_first_result.py worldfork|numba|jax FILE PARTICLES
"""

import sys

import numpy as np


def main() -> None:
    """Imports only the library that is asked for, since that is part of the wait."""
    library, path, particles = sys.argv[1], sys.argv[2], int(sys.argv[3])
    returns = 100 * np.diff(np.log(np.loadtxt(path, skiprows=2, usecols=3, comments="(C)")))
    if library == "worldfork":
        import worldfork as wf
        from filter_worldfork import sv

        print(wf.smc(sv, returns, particles=particles, seed=1).log_evidence)
    elif library == "numba":
        import pf_numba

        print(pf_numba.bootstrap(pf_numba.SV, returns, particles, np.random.default_rng(1)))
    else:
        import jax

        import pf_jax

        jax.config.update("jax_enable_x64", True)
        print(float(pf_jax.bootstrap("sv", particles, returns, jax.random.key(1))))


if __name__ == "__main__":
    main()
