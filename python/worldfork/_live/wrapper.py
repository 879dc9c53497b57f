"""What the algorithms that are built around a live `Filter` share."""

from typing import Literal

from worldfork._live.filter import Filter


class FilterWrapper:
    """It stands where its filter stands, whichever filter that now is."""

    filter: Filter

    @property
    def pushes(self) -> int:
        return self.filter.pushes

    @property
    def done(self) -> bool:
        return self.filter.done

    @property
    def engine(self) -> Literal["graph", "worlds"]:
        return self.filter.engine
