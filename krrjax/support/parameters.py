"""scikit-learn's splitters and NumPy's random states as JSON data, since a file holds no code."""

import inspect
from typing import Any

import numpy as np

_DEFAULT_FOLDS = 5


def to_json(name: str, value: Any) -> Any:
    """The value of an estimator's parameter. A splitter that is not scikit-learn's is dropped."""
    if isinstance(value, np.random.RandomState):
        return {"state": value.get_state(legacy=False)}
    if name != "cv" or isinstance(value, int | str | np.integer):
        return value
    kind = type(value)
    if _splitters().get(kind.__name__) is not kind:
        return _DEFAULT_FOLDS
    # A splitter that repeats another keeps that one's arguments apart.
    known = vars(value) | getattr(value, "cvargs", {})
    arguments = {key: to_json(key, known[key]) for key in inspect.signature(kind).parameters}
    return {"splitter": kind.__name__, "arguments": arguments}


def from_json(name: str, value: Any) -> Any:
    """The reverse of `to_json`."""
    if name == "random_state" and isinstance(value, dict):
        random = np.random.RandomState()
        random.set_state(value["state"])
        return random
    if name == "cv" and isinstance(value, dict):
        arguments = {key: from_json(key, it) for key, it in value["arguments"].items()}
        return _splitters()[value["splitter"]](**arguments)
    return value


def _splitters() -> dict[str, type]:
    from sklearn import model_selection

    classes = vars(model_selection).items()
    return {name: kind for name, kind in classes if hasattr(kind, "get_n_splits")}
