"""The `stratify` command. Nothing heavy is imported until the options have been read."""

import argparse
import atexit
import ctypes
import gc
import os
import platform
import signal
import sys
from collections.abc import Sequence
from importlib.resources import files
from typing import NoReturn

from stratify import __version__
from stratify.cli.failures import describe_failure, is_expected, quiet_libraries
from stratify.errors import InputError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


class _Parser(argparse.ArgumentParser):
    def format_help(self) -> str:
        return files("stratify.cli").joinpath("help.txt").read_text(encoding="utf-8")

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. Options look like NAME=VALUE, without dashes. See stratify --help.")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status. Without `argv`, the process is the command's own."""
    if argv is None:
        _collect_garbage_rarely()
        _reuse_memory()
    parser = _Parser(prog="stratify", allow_abbrev=False)
    parser.add_argument("options", nargs="*")
    parser.add_argument("-m", "--multirun", action="store_true")
    parser.add_argument("-cd", "--config-dir")
    parser.add_argument("-cp", "--config-path")
    parser.add_argument("-cn", "--config-name", default="config")
    parser.add_argument("-c", "--cfg", choices=["job"])
    parser.add_argument("--resolve", action="store_true")
    parser.add_argument("--show-config", action="store_true")
    parser.add_argument("--version", action="version", version=f"stratify {__version__}")
    # A scheduler's request to stop cleans up as Ctrl-C does.
    on_terminate = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        flags = parser.parse_intermixed_args(argv)
        # PyTorch reads this as it starts. Huge pages nearly halve the time of a large cohort's fit.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
        with quiet_libraries():
            _run(flags)
    except Exception as error:
        if not is_expected(error):
            raise
        print(f"Error: {describe_failure(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, on_terminate)
    return 0


def _collect_garbage_rarely() -> None:
    """The libraries make a million lasting objects as they load. Searching them again and again takes seconds."""
    gc.set_threshold(100_000, 50)
    atexit.register(gc.freeze)


def _reuse_memory() -> None:
    """glibc returns the memory of freed tensors at once, and the next step then waits for new pages."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the most that it allows
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)


def _run(flags: argparse.Namespace) -> None:
    from stratify.cli.command import print_config, run_command
    from stratify.cli.settings.configs import Configs

    configs = Configs(flags.config_path, flags.config_name, flags.config_dir)
    if flags.cfg or flags.show_config:
        print_config(
            flags.options, configs, sweep=flags.multirun, resolved=flags.resolve or flags.show_config
        )
    elif flags.resolve:
        raise InputError("--resolve goes with --cfg job, which prints the settings and runs nothing.")
    else:
        run_command(flags.options, configs, sweep=flags.multirun)
