"""How much memory this process can still take: the machine's, or less under Docker, Slurm and the like."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

PROCESS = Path("/proc/self")
# By a cgroup's kind of file system: the files of its limit and its use, and what starts a total in memory.stat.
_FILES = {
    "cgroup": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    "cgroup2": ("memory.max", "memory.current", ""),
}


def free_memory() -> tuple[int, int | None]:
    """The free bytes, and the limit of the control group that leaves so few, if it is one."""
    found: list[tuple[int, int | None]] = [(psutil.virtual_memory().available, None)]
    for folder, (limit_file, use_file, total) in _control_groups():
        with suppress(OSError, ValueError):  # a group without a limit lacks the file, or has "max" in it
            limit, used = (int((folder / name).read_text()) for name in (limit_file, use_file))
            stat = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
            # The kernel drops cached files, such as the table just read, before it kills anything.
            cached = sum(int(stat.get(f"{total}{state}_file", 0)) for state in ("active", "inactive"))
            found.append((max(limit - used + cached, 0), limit))
    return min(found, key=lambda room: room[0])


def _control_groups() -> Iterator[tuple[Path, tuple[str, str, str]]]:
    """The folders of this process's groups and of those above them, since the limits of all apply."""
    try:
        groups, mounts = ((PROCESS / name).read_text(errors="replace") for name in ("cgroup", "mountinfo"))
    except OSError:  # not Linux
        return
    paths = {}
    for _, controllers, path in (line.split(":", 2) for line in groups.splitlines()):
        if not controllers or "memory" in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for place, _, system in (line.partition(" - ") for line in mounts.splitlines()):
        # A container is shown only a part of the tree, from `top` down.
        (top, mounted_at), kind = place.split(" ")[3:5], system.split(" ")[0]
        if kind in paths and paths[kind].is_relative_to(top):
            own = paths[kind].relative_to(top)
            yield from ((Path(mounted_at, group), _FILES[kind]) for group in (own, *own.parents))
