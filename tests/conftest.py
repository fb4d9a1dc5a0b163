import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    max_examples=20,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """No test reads or writes the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KRRJAX_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def outside_data():
    """The folder of data that the project does not ship."""
    if not os.environ.get("KRRJAX_DATA"):
        pytest.skip("set KRRJAX_DATA to the folder of outside data")
    return Path(os.environ["KRRJAX_DATA"])


@pytest.fixture(scope="session")
def sample():
    import krrjax

    return krrjax.datasets.qm9_sample()
