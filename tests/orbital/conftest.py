import numpy as np
import pytest

import krrjax

TRAINING = 150
ALL = ["homo", "lumo", "gap"]


@pytest.fixture(scope="session")
def xtb():
    pytest.importorskip("tblite", reason="needs the extra xtb")


@pytest.fixture(scope="session")
def table():
    return lambda molecules: np.column_stack([molecules.properties[name] for name in ALL])


@pytest.fixture(scope="session")
def joint(xtb, sample, table):
    training = sample[:TRAINING]
    return krrjax.OrbitalModel(ALL).fit(training, table(training))


@pytest.fixture(scope="session")
def model(joint):
    return joint.only(0)


@pytest.fixture(scope="session")
def queries(sample, joint):
    later = sample[150:270]
    return later[[set(one.numbers) <= set(joint.molecules_.numbers) for one in later]]


@pytest.fixture(scope="session")
def built():
    """Molecules of ASE's G2 set by name, with more entries for `info`."""
    from ase.build import molecule

    def build(name, **info):
        atoms = molecule(name)
        atoms.set_initial_magnetic_moments(None)
        atoms.info.update(name=name, **info)
        return atoms

    return build


@pytest.fixture
def calculations(xtb, monkeypatch):
    """The charges of the single points that run in this process."""
    from krrjax.orbitals import single_point as module

    seen, real = [], module.solved

    def counted(numbers, positions, charge):
        seen.append(charge)
        return real(numbers, positions, charge)

    monkeypatch.setattr(module, "solved", counted)
    return seen
