import numpy as np
import pyarrow as pa
import pytest
import torch

import stratify

TOO_MUCH = 2**60  # more than any address space, so nothing is taken


def on_a_gpu():
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 GiB.")


def in_a_reader():
    try:
        pa.allocate_buffer(TOO_MUCH)
    except pa.ArrowException as error:
        raise stratify.InputError(f"a.parquet cannot be read as Parquet ({error}).") from None


FAILURES = {
    "torch": (lambda: torch.empty(TOO_MUCH, dtype=torch.uint8), "The memory ran out"),
    "numpy": (lambda: np.empty(TOO_MUCH, np.uint8), "The memory ran out"),
    "reader": (in_a_reader, "The memory ran out"),
    "gpu": (on_a_gpu, "The GPU's memory ran out"),
}


@pytest.mark.parametrize(("fail", "message"), FAILURES.values(), ids=FAILURES)
def test_a_command_and_a_sweep_end_in_one_error_with_the_way_out(cli, folder, monkeypatch, fail, message):
    monkeypatch.setattr(stratify.ICluF, "cluster", lambda *_: fail())
    error = cli.error("method=icluf", f"data.path={folder}")
    assert error.startswith(f"Error: {message}.") and "data.top=" in error
    outcome = cli(
        "-m", "method=icluf", f"data.path={folder}", "k=2", "hydra/launcher=basic", "out=sweep", status=1
    )
    assert message in outcome.err + outcome.out and "Traceback" not in outcome.err


def test_another_runtime_error_keeps_its_traceback(cli, folder, monkeypatch):
    monkeypatch.setattr(stratify.ICluF, "cluster", lambda *_: torch.ones(2) @ torch.ones(3))
    with pytest.raises(RuntimeError):
        cli("method=icluf", f"data.path={folder}")
