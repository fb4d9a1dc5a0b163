"""Open a model file of any kind that krrjax writes."""

from functools import partial
from typing import Any

from krrjax.models import bundle
from krrjax.models.orbital import OrbitalModel
from krrjax.models.ridge import KernelRidge
from krrjax.models.ridge_cv import KernelRidgeCV
from krrjax.models.saving import from_model_file
from krrjax.support.files import PathLike
from krrjax.support.modelfile import load_model


def load(path: PathLike) -> Any:
    """The model that `save` wrote, on this machine's default device. No code in it is run."""
    kinds = (KernelRidge, KernelRidgeCV, OrbitalModel)
    builders: dict[str, Any] = {kind.__name__: partial(from_model_file, kind) for kind in kinds}
    return load_model(path, {**builders, bundle.KIND: partial(bundle.from_bundle_file, builders)})
