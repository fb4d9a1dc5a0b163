import pytest

import krrjax

TRAINING = 150


@pytest.fixture(scope="session")
def xtb():
    pytest.importorskip("tblite", reason="needs the extra xtb")


@pytest.fixture(scope="session")
def model(xtb, sample):
    training = sample[:TRAINING]
    return krrjax.OrbitalModel().fit(training, training.properties["homo"])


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
    from krrjax.orbitals import xtb as module

    seen, real = [], module.single_point

    def counted(numbers, positions, charge):
        seen.append(charge)
        return real(numbers, positions, charge)

    monkeypatch.setattr(module, "single_point", counted)
    return seen
