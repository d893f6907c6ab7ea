"""How much more memory this process can take."""

import collections
import contextlib
import os
import re
import resource
from collections.abc import Iterator
from pathlib import Path

_PROCESS = Path("/proc/self")


def available() -> int:
    """Bytes: the least of free memory and the room under every cgroup limit and `ulimit`."""
    import psutil  # Here, because a small query starts sooner without it.

    rooms = [int(psutil.virtual_memory().available)]
    taken = psutil.Process().memory_info()
    for kind, used in (resource.RLIMIT_AS, taken.vms), (resource.RLIMIT_DATA, taken.data):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            rooms.append(limit - used)
    for system, folder in _control_groups():
        # The root has no limit, and neither has a group without the memory controller.
        with contextlib.suppress(OSError):
            rooms.extend(_rooms_v2(folder) if system == "cgroup2" else _rooms_v1(folder))
    return max(0, min(rooms))


def _control_groups() -> Iterator[tuple[str, Path]]:
    """The file system and folder of this process's memory groups, and of all visible above them."""
    groups = {}
    for line in _lines("cgroup"):
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = Path(group)
    for line in _lines("mountinfo"):
        mount, _, source = line.partition(" - ")
        system, *_, options = source.split(" ")
        if system in groups and (system == "cgroup2" or "memory" in options.split(",")):
            # A container mounts its own group, not the root, and may know it by the host's name.
            top, place = (Path(_unescape(field)) for field in mount.split(" ")[3:5])
            if groups[system].is_relative_to(top):
                own = groups[system].relative_to(top)
                if ".." not in own.parts:
                    yield from ((system, place / folder) for folder in (own, *own.parents))


def _rooms_v2(folder: Path) -> Iterator[int]:
    # Past memory.high a process is not killed, but without swap it all but stops.
    for name in "memory.max", "memory.high":
        if (limit := (folder / name).read_text().strip()).isdigit():
            counts = _statistics(folder)
            cache = counts["active_file"] + counts["inactive_file"]
            yield int(limit) - int((folder / "memory.current").read_text()) + cache


def _rooms_v1(folder: Path) -> Iterator[int]:
    counts = _statistics(folder)
    limit = int((folder / "memory.limit_in_bytes").read_text())
    # This also tells of a limit on a group that a container cannot see.
    limit = min(limit, counts.get("hierarchical_memory_limit", limit))
    cache = counts["total_active_file"] + counts["total_inactive_file"]
    yield limit - int((folder / "memory.usage_in_bytes").read_text()) + cache


def _statistics(folder: Path) -> dict[str, int]:
    """Its lists of file pages can be reclaimed. Unlike `cache` and `file`, they omit /dev/shm."""
    lines = (folder / "memory.stat").read_text().splitlines()
    return collections.Counter({name: int(count) for name, count in map(str.split, lines)})


def _lines(name: str) -> list[str]:
    try:
        return os.fsdecode((_PROCESS / name).read_bytes()).split("\n")[:-1]
    except OSError:
        return []


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), field)
