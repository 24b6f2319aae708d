"""What a run's results depend on, so that finished work is reused only while that is unchanged."""

import hashlib
import json
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from stratify import __version__
from stratify.cli.settings.options import INPUT_PATHS
from stratify.cli.settings.schema import Config
from stratify.errors import InputError

# These say where a run happens and where it writes, which does not change its results.
_WITHOUT_EFFECT = ("out", "overwrite", "gpus")


def input_paths(config: Config) -> list[Path]:
    options = config | {f"data.{name}": value for name, value in config["data"].items()}
    features, gene_sets = options.get("data.features"), (config.get("evidence") or {}).get("gene_sets")
    priors, start = ((config.get("method") or {}).get(name) for name in ("priors", "start_from"))
    values = [
        start,
        *(path for path in (priors if isinstance(priors, list) else [priors]) if path != "tcga"),
        *(options.get("data.folders") or ()),
        *map(options.get, INPUT_PATHS),
        *(features.values() if isinstance(features, dict) else [features]),
        *(gene_sets if isinstance(gene_sets, list) else [gene_sets]),
    ]
    return [Path(value).expanduser() for value in values if isinstance(value, str)]


def fingerprint(config: Config) -> str:
    """Equal for two runs only if their settings, the contents of their inputs and the version are."""
    relevant = {name: value for name, value in config.items() if name not in _WITHOUT_EFFECT}
    files = [file for path in input_paths(config) for file in _files_at(path)]
    contents = [(file.name, _digest(file, file.stat().st_mtime_ns)) for file in files if file.is_file()]
    text = json.dumps([__version__, relevant, contents], sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _files_at(path: Path) -> list[Path]:
    """The file or folder, and whatever else reading it as a cohort depends on."""
    from stratify.data.io.folder import MANIFEST, scan  # loads pandas, which `--cfg job` does without

    files = {
        path,
        path.parent / MANIFEST,
        *path.glob("*"),
        *path.glob("case_lists/*"),
        *path.glob("*panel*/*"),
    }
    with suppress(InputError):  # it may be a model or a folder of cohorts; a bad cohort fails when it is read
        files.update(scan(path).files)
    return sorted(files)


@lru_cache(maxsize=1024)
def _digest(file: Path, modified: int) -> str:
    """The time of modification is an argument only so that a changed file misses the cache."""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
