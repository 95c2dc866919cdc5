import os
from pathlib import Path

import pytest
from hypothesis import settings

from ldct_models.model_file import load_model
from tests.support.federation import write_model

pytest_plugins = ["tests.support.databases"]

# Many tests compare runs to the last bit, which a GPU does not repeat.
os.environ.setdefault("FEDCT_DEVICE", "cpu")

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("FEDCT_TEST_DATA")
    if not folder:
        pytest.skip("needs real CT scans in the folder that FEDCT_TEST_DATA names")
    return Path(folder)


@pytest.fixture(scope="session")
def identity(tmp_path_factory):
    return load_model(write_model(tmp_path_factory.mktemp("model") / "identity.safetensors"))


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return load_model(write_model(tmp_path_factory.mktemp("model") / "model.safetensors", seed=1))
