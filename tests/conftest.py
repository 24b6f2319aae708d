import os
from pathlib import Path

import pytest
import torch

# The tests run in parallel processes, on inputs too small to gain from threads.
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def shared():
    """The folder of real cohorts and peers' results."""
    if not os.environ.get("STRATIFY_SHARED"):
        pytest.skip("STRATIFY_SHARED does not name the folder of real cohorts")
    return Path(os.environ["STRATIFY_SHARED"])


@pytest.fixture
def generator():
    return torch.Generator().manual_seed(0)
