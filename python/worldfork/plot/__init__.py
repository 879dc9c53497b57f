"""Pictures that ArviZ lacks. They need matplotlib, and each returns its axes.

Every one respects the draws' weights, and takes `ax` to draw into axes of your own.
"""

from worldfork.plot._graph import graph
from worldfork.plot._samplers import calibration, ess, genealogy, ladder
from worldfork.plot._values import bands, filtered, marginals

__all__ = ["bands", "calibration", "ess", "filtered", "genealogy", "graph", "ladder", "marginals"]
