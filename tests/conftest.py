import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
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


@pytest.fixture
def serve(monkeypatch, tmp_path):
    """Call it with a folder, which the downloads then come from. The cache starts empty."""
    monkeypatch.setenv("STRATIFY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    servers = []

    def serve(folder):
        server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        servers.append(server)
        monkeypatch.setenv("STRATIFY_TCGA_URL", f"http://127.0.0.1:{server.server_port}")

    yield serve
    for server in servers:
        server.shutdown()
        server.server_close()
