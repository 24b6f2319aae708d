"""The Trainer arguments that do not change a result. This file does not import Lightning."""

from collections.abc import Mapping
from typing import Any

# These say where a run happens and what it writes.
_PLACEMENT = {
    *(
        "accelerator",
        "strategy",
        "devices",
        "num_nodes",
        "plugins",
        "default_root_dir",
        "logger",
        "callbacks",
    ),
    *("profiler", "log_every_n_steps", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"),
}


def without_placement(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in sorted(options.keys() - _PLACEMENT)}
