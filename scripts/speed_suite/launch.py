"""`python -m speed_suite.launch BUDGET COMMAND...` prints a command's time, peak memory and output as JSON.

Linux starts a new program's peak memory at the size of its parent, so commands start from this small process.
"""

import json
import resource
import subprocess
import sys

from speed_suite.timing import median_time


def main() -> None:
    budget, *command = sys.argv[1:]
    outputs = []

    def run() -> None:
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr or done.stdout or f"exit status {done.returncode}")
        outputs.append(done.stdout)

    timing = median_time(run, float(budget))
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    print(json.dumps({**timing, "peak_mb": peak, "output": outputs[-1]}))


if __name__ == "__main__":
    main()
