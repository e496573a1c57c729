import os
from pathlib import Path

import pytest

DEVICES = os.environ.get("TOMBAC_TEST_DEVICES", "cpu").split(",")


@pytest.fixture(scope="session", params=DEVICES)
def device(request):
    """Each device under test. One that is missing fails the test."""
    return request.param


def pytest_configure(config):
    config.addinivalue_line("markers", "cuda: runs only when a CUDA device is under test")
    config.addinivalue_line("markers", "full: runs only with TOMBAC_TEST_FULL=1")


def pytest_collection_modifyitems(config, items):
    wanted = {
        "cuda": any(name.startswith("cuda") for name in DEVICES),
        "full": os.environ.get("TOMBAC_TEST_FULL") == "1",
    }
    left_out = [
        item for item in items if any(item.get_closest_marker(m) for m in wanted if not wanted[m])
    ]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


@pytest.fixture(scope="session")
def build():
    """The build folder, which holds the `tombac` program and the installed package in site/."""
    return Path(os.environ.get("TOMBAC_BUILD", Path(__file__).parents[1] / "build"))


@pytest.fixture(scope="session")
def models():
    """The folder in which big model files are kept between runs."""
    return Path(os.environ.get("TOMBAC_MODELS", Path.home() / ".cache/tombac-dev/models"))
