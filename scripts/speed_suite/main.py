"""Time stratify's stages, estimators, analyses and commands beside their peers, on Linux.

STRATIFY_SHARED names the folder of real cohorts; without it, the cases on them are skipped. So is a missing peer.
The exit status is 1 if a program failed. A missed target shows only in the table.
"""

import argparse
import gc
import os
import re
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from speed_suite.case import Measurement, Settings

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", type=re.compile, help="regular expressions that choose cases (default: all)")
    add("--list", action="store_true", help="name the chosen cases, and run nothing")
    add("--threads", type=int, default=1, help="for stratify and its peers alike (default: 1)")
    add("--device", choices=["cpu", "cuda"], default="cpu", help="for stratify and pycox (default: cpu)")
    add("--budget", type=float, default=1.0, help="seconds after which a call is not repeated (default: 1)")
    add("--out", type=Path, default=Path("results", time.strftime("speed-%Y%m%d-%H%M%S")), help="a folder")
    for peer in ("snfpy", "sksurv"):
        add(
            f"--{peer}",
            metavar="PYTHON",
            help=f"a Python with {peer} (default: install one in the cache folder)",
        )
    return parser


def main() -> int:
    parser = _parser()
    arguments = parser.parse_args()
    if arguments.threads < 1:
        parser.error("--threads must be at least 1")
    # The numerical libraries read these as they are imported, and the peers' processes inherit them.
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(arguments.threads)))
    paths = [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    from speed_suite import machine, results
    from speed_suite.cases import all_cases
    from speed_suite.runner import Absent, Runner

    patterns = arguments.patterns or [re.compile("")]
    cases = [case for case in all_cases() if any(pattern.search(case.name) for pattern in patterns)]
    if not cases:
        parser.error("no case matches; --list without a pattern names them all")
    if arguments.list:
        print(*(case.name for case in cases), sep="\n")
        return 0

    gc.freeze()  # or the first collection in each forked process would copy the whole heap
    with tempfile.TemporaryDirectory() as scratch:
        interpreters = {"snfpy": arguments.snfpy, "sksurv": arguments.sksurv}
        run = Runner(Settings(arguments.device, arguments.budget, Path(scratch), interpreters))
        probe = run(machine.PROBE)
        if isinstance(probe, Absent):
            parser.error(f"the device cannot be used: {probe.reason}")
        run = Runner(replace(run.settings, gflops=probe.scores["gflops"]))
        facts, start = machine.describe(probe, arguments.threads), time.perf_counter()
        rows: list[dict[str, object]] = []
        arguments.out.mkdir(parents=True, exist_ok=True)
        for number, case in enumerate(cases, 1):
            print(
                f"{time.perf_counter() - start:4.0f} s  {number}/{len(cases)}  {case.name}", file=sys.stderr
            )
            rows.extend(results.rows_of(case, run))
            versions = {found.version for found in run.outcomes.values() if isinstance(found, Measurement)}
            facts["Other peers"] = ", ".join(sorted(versions - {""})) or "none"
            results.write(table := results.table_of(rows), facts, arguments.out)

    print(table[results.COLUMNS].to_string(index=False), end="\n\n")
    print(*(f"{name}: {value}" for name, value in facts.items()), sep="\n")
    absent = {(side.name, found) for side, found in run.outcomes.items() if isinstance(found, Absent)}
    for line in sorted(f"{name} {found.status}: {found.reason}" for name, found in absent):
        print(line)
    print(f"Written to {arguments.out}: speed.tsv and speed.md")
    return int(any(found.status == "failed" for _, found in absent))
