from pathlib import Path

import pytest


@pytest.fixture
def inputs():
    return Path(__file__).parents[1] / "inputs"


@pytest.fixture
def saved(tmp_path):
    """Write text to a file, exactly as given, and return its path."""

    def save(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        return path

    return save


@pytest.fixture(params=["unix", "windows", "old mac"])
def resaved(request, saved):
    """`saved`, as each system writes text."""
    mark, end = {"unix": ("", "\n"), "windows": ("\ufeff", "\r\n"), "old mac": ("", "\r")}[
        request.param
    ]
    return lambda name, text: saved(name, mark + text.replace("\n", end))


@pytest.fixture
def data():
    """Inputs that are easy to misread, each standing for a kind."""
    return Path(__file__).parent / "data"
