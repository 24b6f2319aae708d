"""No step makes a further whole copy of a wide omic. The steps run in a process of their own: this file."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

PATIENTS, PROBES = 240, 24_000
# The whole copies that each step may hold at once, beside those that it is given.
COPIES = {"read": 2, "auto": 2, "save": 0, "evidence": 1, "classifier": 1, "cox": 2}
ALLOWANCE = 0.95  # for what is kept of each feature, which is much beside so few patients


def measure(folder):
    from speed_suite.cases import wide

    import stratify
    from stratify.data.io.formats import delimited
    from stratify.evaluation.options import EvidenceOptions
    from stratify.evaluation.subtypes import evaluate_subtypes
    from stratify.functional import blocks

    # Blocks are to be as small beside this omic as they are beside a real array.
    blocks._BLOCK_VALUES, blocks._MIN_COLUMNS, blocks._KEPT_VALUES = 2**17, 256, 0
    delimited.CHUNK_CHARACTERS = 2**16
    copies = {}

    def step(name, function, *arguments, **options):
        before = wide.reset_peak()
        result = function(*arguments, **options)
        copies[name] = (wide.resident_bytes("VmHWM") - before) / (4 * PATIENTS * PROBES)
        return result

    for width in (600, PROBES):  # the first round loads the code
        wide.write_folder(wide.methylation(PATIENTS, width), folder, probes_in_rows=True)
        cohort = step("read", stratify.read_cohort, folder)
        model = stratify.Stratifier(3, n_iterations=1)
        step("auto", model.fit, cohort)
        step("save", model.save, folder.parent / f"model{width}")
        options = EvidenceOptions(resamples=1)
        step(
            "evidence",
            evaluate_subtypes,
            cohort,
            model.labels_,
            model=model,
            prepared=model._training.prepared,
            options=options,
        )
        step("classifier", stratify.SubtypeClassifier().fit, cohort)
        step("cox", stratify.CoxRisk().fit, cohort)
    return copies


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_step_holds_a_further_copy(tmp_path):
    (tmp_path / "cohort").mkdir()
    paths = [str(Path(__file__).parents[1] / "scripts"), *sys.path]
    # With these, freed memory goes back to the system at once, and none is reused unseen.
    settings = {
        "MALLOC_MMAP_THRESHOLD_": "1000000",
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": os.pathsep.join(paths),
    }
    command = [sys.executable, __file__, tmp_path / "cohort"]
    copies = json.loads(subprocess.check_output(command, env=os.environ | settings))
    assert {name: found for name, found in copies.items() if found > COPIES[name] + ALLOWANCE} == {}
    assert copies["auto"] > 1.5  # the measure does see copies


if __name__ == "__main__":
    print(json.dumps(measure(Path(sys.argv[1]))))
