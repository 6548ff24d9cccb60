import shutil
from unittest.mock import Mock

import pytest
import torch

import gramtable
from gramtable.storage import disk
from gramtable.storage.handle import reader_of
from gramtable_pipeline.calibration import fitting, views
from gramtable_pipeline.cli.output.progress import Activity
from gramtable_pipeline.config import CalibrateConfig
from gramtable_pipeline.models.causal import load_model


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture(scope="session")
def folder_with_projection(table_folder, model_folder, tmp_path_factory):
    """A random model gains nothing from vectors, so calibration has to be made to keep them."""
    folder = shutil.copytree(table_folder, tmp_path_factory.mktemp("attach") / "table")
    with pytest.MonkeyPatch.context() as patch, gramtable.open(folder) as table:
        patch.setattr(views, "_STRENGTHS", (2.0,))
        fitting.calibrate(
            load_model(str(model_folder)), reader_of(table), CalibrateConfig(exit_layer=0), Activity("calibrate")
        )
    return folder


@pytest.fixture(scope="session")
def arrays(folder_with_projection):
    with gramtable.open(folder_with_projection) as table:
        return reader_of(table).generation.calibrations()[0].arrays


@pytest.fixture
def ids(tokenizer, texts):
    return torch.tensor([tokenizer(text)["input_ids"][:24] for text in texts[:3]])


@pytest.fixture(params=["io_uring", "io_uring, polled", "threads"])
def engine(request, monkeypatch):
    if request.param == "threads":
        monkeypatch.setattr(disk, "Ring", Mock(side_effect=PermissionError))  # as in Docker
    return request.param
