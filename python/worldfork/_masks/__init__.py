"""Recording through ordinary Python: branches, loops, `math`, lookups and item assignment.

Functions are rewritten as the model calls them. Both arms of a branch on a latent run, one after
the other, from the same state. What each has changed is undone after it, and at the end the two
outcomes are merged with `where`. Whatever cannot be merged abandons the recording.
"""

from worldfork._masks.calls import twin
from worldfork._masks.journal import touch
from worldfork._masks.session import Session

__all__ = ["Session", "touch", "twin"]
