"""Filters a series of exchange rates once, and prints the wait and the log evidence.

Usage: filter_first_result.py worldfork|numba|jax FILE PARTICLES
"""

import sys

import numpy as np

from timing import emit, wall_since_start


def main() -> None:
    """Imports only the library that is asked for, since that is part of the wait."""
    library, path, particles = sys.argv[1], sys.argv[2], int(sys.argv[3])
    returns = 100 * np.diff(np.log(np.loadtxt(path, skiprows=2, usecols=3, comments="(C)")))
    if library == "worldfork":
        import worldfork as wf
        from filter_worldfork import sv

        evidence = wf.smc(sv, returns, particles=particles, seed=1).log_evidence
    elif library == "numba":
        import pf_numba

        evidence = pf_numba.bootstrap(pf_numba.SV, returns, particles, np.random.default_rng(1))
    else:
        import jax

        import pf_jax

        jax.config.update("jax_enable_x64", True)
        evidence = float(pf_jax.bootstrap("sv", particles, returns, jax.random.key(1)))
    emit(seconds=wall_since_start(), log_evidence=evidence)


if __name__ == "__main__":
    main()
