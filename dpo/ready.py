"""The model that ships in the package. `python -m dpo.ready` fits and writes it again."""

from dpo.datasets import polyaromatics
from dpo.estimators import DPO, CustomDPO, load
from dpo.model import READY_FILE


def ready_model() -> DPO | CustomDPO:
    """A fitted model of the gap, EA and IP in eV. Its `predict` gives those three columns.

    EA and IP are −LUMO and −HOMO at B3LYP/6-31+G(d), not measured or vertical values.
    """
    return load(READY_FILE)


def fit_ready_model() -> DPO:
    """The truncated descriptor, fitted to the paper's table with its two faults mended."""
    data = polyaromatics(corrected=True)
    return DPO().fit(data.smiles, data.energies, targets=["gap", "ea", "ip"], units="eV")


if __name__ == "__main__":
    fit_ready_model().save(READY_FILE)
