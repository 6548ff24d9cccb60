from unittest.mock import Mock

import pytest
import torch

import gramtable
from gramtable.storage import disk


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture(scope="session")
def arrays(folder_with_projection):
    with gramtable.open(folder_with_projection) as table:
        return table.reader.generation.calibrations()[0].arrays


@pytest.fixture(params=["io_uring", "io_uring, polled", "threads"])
def engine(request, monkeypatch):
    if request.param == "threads":
        monkeypatch.setattr(disk, "Ring", Mock(side_effect=PermissionError))  # as in Docker
    return request.param
