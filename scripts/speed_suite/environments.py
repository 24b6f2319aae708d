"""Where the peers outside this environment run."""

import shutil
import subprocess
import sys
from pathlib import Path

from speed_suite.case import Settings, Skipped
from stratify.data.io.cache import cache_folder

REQUIREMENTS = {"snfpy": ["snfpy==0.2.2", "scikit-learn==1.5.2"], "sksurv": ["scikit-survival"]}


def peer_command(peer: str, settings: Settings) -> list[str]:
    """The command that starts the script of "R", "snfpy" or "sksurv"."""
    if peer == "R":
        program, script = "Rscript", [str(Path(__file__).with_name("peers") / "peers.R")]
    else:
        program, script = settings.interpreters[peer] or _environment(peer), ["-m", "speed_suite.peers.peers"]
    if not (found := shutil.which(program)):
        raise Skipped(f"{program} was not found")
    return [str(Path(found).absolute()), *script]


def _environment(peer: str) -> str:
    folder = cache_folder() / "peers" / peer
    python, ready = str(folder / "bin" / "python"), folder / "ready"
    if not ready.exists():
        print(f"Installing {peer} in {folder}", file=sys.stderr)
        for step in (
            [sys.executable, "-m", "venv", "--clear", str(folder)],
            [python, "-m", "pip", "install", "--no-input", *REQUIREMENTS[peer]],
        ):
            if subprocess.run(step, capture_output=True).returncode:
                raise Skipped(f"`{' '.join(step)}` failed")
        ready.touch()
    return python
