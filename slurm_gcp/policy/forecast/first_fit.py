"""Find the first node that may have room, without looking at all those before it.

The nodes are the leaves of a tree. Each branch remembers the rooms of the nodes beneath it that
no other there beats on every resource. One maximum for each resource would not do: a node with
only memory left and another with only CPUs would pass for one with both. Nodes fill up, so an old
memory errs on the safe side, and a branch is worked out again only once it has misled a search.
"""

from collections.abc import Iterable, Sequence
from operator import ge

from slurm_gcp.constraints.node import NodeProfile
from slurm_gcp.constraints.tree import Needs
from slurm_gcp.constraints.values import Number, is_number

Room = tuple[Number, ...]

_FAN_OUT = 8
_MAX_ROOMS = 32


class Axes:
    """Puts nodes and needs in the same terms: whether there is no job, then each resource."""

    def __init__(self, resources: Iterable[str]) -> None:
        self._resources = sorted(resources)
        self._keys = [None, *self._resources]

    def room(self, node: NodeProfile) -> Room:
        amounts = map(node.available.get, self._resources)
        return (not node.jobs, *[n if is_number(n) and n > 0 else 0 for n in amounts])

    def wants(self, needs: Needs) -> list[Room]:
        return [tuple([need.get(key, 0) for key in self._keys]) for need in needs]


class FirstFit:
    """An ordered list of nodes. Call `grew` if one ever gains room."""

    def __init__(self, nodes: Iterable[NodeProfile], axes: Axes) -> None:
        self.nodes = list(nodes)
        self._axes = axes
        self._branches: dict[tuple[int, int], list[Room]] = {}  # By first node and width.

    def grew(self, index: int) -> None:
        width = _FAN_OUT
        while width <= len(self.nodes):
            self._branches.pop((index - index % width, width), None)
            width *= _FAN_OUT

    def find(self, wants: Sequence[Room], start: int) -> int:
        """Return the first open node from `start` with room for any of `wants`, else the count."""
        count = len(self.nodes)
        while start < count:
            # Only whole branches are remembered, so adding a node spoils none of them.
            width = 1
            while start % (width * _FAN_OUT) == 0 and start + width * _FAN_OUT <= count:
                width *= _FAN_OUT
            found = self._search(wants, start, width)
            if found is not None:
                return found
            start += width
        return count

    def _search(self, wants: Sequence[Room], first: int, width: int) -> int | None:
        if width == 1:
            return first if _any_fits(self._rooms(first, 1), wants) else None
        rooms = self._branches.get((first, width))
        if rooms is not None and not _any_fits(rooms, wants):
            return None
        step = width // _FAN_OUT
        children = range(first, first + width, step)
        for child in children:
            found = self._search(wants, child, step)
            if found is not None:
                return found
        self._branches[first, width] = _unbeaten(
            {room for child in children for room in self._rooms(child, step)}
        )
        return None

    def _rooms(self, first: int, width: int) -> list[Room]:
        if width > 1:
            return self._branches[first, width]
        node = self.nodes[first]
        return [] if node.closed else [self._axes.room(node)]


def _any_fits(rooms: Iterable[Room], wants: Iterable[Room]) -> bool:
    for room in rooms:
        for want in wants:
            if all(map(ge, room, want)):
                return True
    return False


def _unbeaten(rooms: Iterable[Room]) -> list[Room]:
    kept: list[Room] = []
    for room in sorted(rooms, reverse=True):
        if not _any_fits(reversed(kept), (room,)):
            kept.append(room)
    while len(kept) > _MAX_ROOMS:
        # Joining neighbours overstates the room a little, and keeps a branch cheap to consult.
        pairs = (kept[index : index + 2] for index in range(0, len(kept), 2))
        kept = [tuple(map(max, pair[0], pair[-1])) for pair in pairs]
    return kept
