"""The free memory under made-up control groups, and the steps that are refused for lack of it."""

from types import SimpleNamespace

import pytest

import stratify
from stratify.data import limits, memory
from stratify.data.synthetic import make_cohort

GB, MACHINE = 10**9, 500 * 10**9
UNLIMITED = {1: 9223372036854771712, 2: "max"}


@pytest.fixture
def control_groups(tmp_path, monkeypatch):
    """Make a tree of groups, each given as its limit, its use and its cached files in GB."""
    monkeypatch.setattr(memory, "PROCESS", tmp_path)
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: SimpleNamespace(available=MACHINE))

    def make(version, own, groups, top="/"):
        for path, (limit, used, cached) in groups.items():
            (folder := tmp_path / "tree" / path).mkdir(parents=True, exist_ok=True)
            names = ("limit_in_bytes", "usage_in_bytes") if version == 1 else ("max", "current")
            for name, value in zip(
                names, (limit * GB if limit else UNLIMITED[version], used * GB), strict=True
            ):
                (folder / f"memory.{name}").write_text(f"{value}\n")
            # In version 1, the plain counts leave out the groups below. Shared memory cannot be dropped.
            start = "active_file 0\ninactive_file 0\ntotal_" if version == 1 else ""
            half, total = cached * GB // 2, "total_" * (version == 1)
            stat = f"shmem {GB}\n{start}active_file {half}\n{total}inactive_file {half}\n"
            (folder / "memory.stat").write_text(stat)
        system = "cgroup cgroup rw,memory" if version == 1 else "cgroup2 cgroup2 rw"
        mounts = [
            "21 1 8:1 / / rw - ext4 /dev/sda1 rw",
            f"30 21 0:26 {top} {tmp_path}/tree rw shared:4 - {system}",
        ]
        (tmp_path / "mountinfo").write_text("\n".join(mounts))
        (tmp_path / "cgroup").write_text(
            f"5:cpu,cpuacct:/other\n4:memory:{own}\n0::/\n" if version == 1 else f"0::{own}\n"
        )

    return make


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("own", "top", "groups", "expected"),
    [
        ("/", "/", {"": (8, 7, 4)}, (5 * GB, 8 * GB)),
        ("/docker/abc", "/docker/abc", {"": (8, 3, 0)}, (5 * GB, 8 * GB)),
        ("/docker/abc/job", "/docker/abc", {"": (8, 3, 0), "job": (2, 1, 0)}, (GB, 2 * GB)),
        (
            "/slurm/job/step",
            "/",
            {"slurm/job": (16, 12, 2), "slurm/job/step": (None, 1, 0)},
            (6 * GB, 16 * GB),
        ),
        (
            "/slurm/job",
            "/",
            {"slurm": (64, 63, 0), "slurm/job": (16, 1, 0), "else": (1, 1, 0)},
            (GB, 64 * GB),
        ),
        ("/user", "/", {"user": (None, 3, 0)}, (MACHINE, None)),
        ("/user", "/", {"user": (900, 3, 0)}, (MACHINE, None)),
        ("/elsewhere", "/docker/abc", {"": (8, 3, 0)}, (MACHINE, None)),
    ],
    ids=["namespace", "docker", "nested", "slurm", "full parent", "no limit", "over the machine", "not ours"],
)
def test_the_tightest_limit_counts_and_cached_files_are_free(
    control_groups, version, own, top, groups, expected
):
    control_groups(version, own, groups, top)
    assert memory.free_memory() == expected


def test_without_control_groups_it_is_the_machine(control_groups):
    assert memory.free_memory() == (MACHINE, None)


def test_a_refusal_names_the_limit_and_the_way_out(control_groups):
    control_groups(2, "/", {"": (4, 3, 0)})
    limits.check_size("betas.tsv", GB // 10)
    with pytest.raises(
        stratify.InputError, match=r"betas.tsv needs .* 1.60 GB .* 1.00 GB is free .* 4.00 GB.*--mem"
    ):
        limits.check_size("betas.tsv", GB // 5)


@pytest.mark.parametrize("model", [stratify.ICluF(2), stratify.SubtypeClassifier(), stratify.CoxRisk()])
@pytest.mark.parametrize(("free", "step"), [(0.5, "Preparing mrna"), (1.1, "Fitting")])
def test_a_fit_is_refused_before_it_takes_the_memory(monkeypatch, model, free, step):
    cohort = make_cohort(40, 2, n_features=(2000,))
    monkeypatch.setattr(limits, "_NEGLIGIBLE_BYTES", 0)
    monkeypatch.setattr(limits, "free_memory", lambda: (free * 4 * 40 * 2000, None))
    with pytest.raises(stratify.InputError, match=f"{step}.* fewer features"):
        model.fit(cohort)
