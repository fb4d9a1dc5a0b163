import os
import subprocess
import sys

import numpy as np
import pytest
from ase import Atoms
from ase.units import Bohr, Hartree

from krrjax import Molecules
from krrjax.orbitals import cache, gfn2, single_point, xtb
from krrjax.orbitals.single_point import Orbitals
from krrjax.orbitals.xtb import xtb_faults, xtb_records


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KRRJAX_CACHE", str(tmp_path))


def calcium_water(**info):
    places = [[0, 0, 0], [0, 0, 2.25], [0.78, 0, 2.85], [-0.78, 0, 2.85]]
    return Atoms("CaOH2", places, info=info)


def levels_of(*frames):
    faults = {}
    records = xtb_records(Molecules.from_ase(frames), faults)
    return {row: Orbitals.unpacked(record) for row, record in records}, faults


def homo(orbitals):
    return orbitals.energies[orbitals.filled - 1]


@pytest.mark.usefixtures("xtb")
def test_levels_are_tblites_own_and_sit_where_chemistry_puts_them(built):
    from tblite.interface import Calculator

    atoms = built("H2CO")
    calculator = Calculator("GFN2-xTB", atoms.numbers, atoms.positions / Bohr)
    calculator.set("verbosity", 0)
    energies = calculator.singlepoint().get("orbital-energies") * Hartree
    found = levels_of(atoms)[0][0]
    np.testing.assert_allclose(found.energies, energies, atol=1e-4)
    # Twelve valence electrons fill six orbitals.
    assert found.filled == 6
    np.testing.assert_allclose(found.vectors.T @ found.vectors, np.eye(10), atol=1e-5)
    # The oxygen's lone pair, and a π* orbital with nothing on the hydrogens.
    numbers = atoms.numbers[found.atoms.astype(int)]
    assert (found.vectors[numbers == 8, 5] ** 2).sum() > 0.5
    assert (found.vectors[numbers == 1, 6] ** 2).sum() < 1e-6


@pytest.mark.usefixtures("xtb")
def test_charge_is_honoured():
    found, faults = levels_of(calcium_water(charge=0), calcium_water(charge=2))
    assert not faults
    assert homo(found[1]) < homo(found[0]) - 15


@pytest.mark.parametrize(
    ("atoms", "reason"),
    [
        (calcium_water(), "the metal Ca and no stated charge"),
        (calcium_water(charge=1), r"open shell (multiplicity 2)"),
        (calcium_water(charge=0, multiplicity=3), r"open shell (multiplicity 3)"),
        (Atoms("RaH2", [[0, 0, 0], [0, 0, 2.2], [0, 2.2, 0]], info={"charge": 0}), "ends at Rn"),
    ],
)
def test_refusals_need_no_calculation(atoms, reason):
    assert reason in xtb_faults(Molecules.from_ase([atoms]))[0]


def test_an_odd_electron_count_is_refused_even_if_called_a_singlet():
    molecules = Molecules.from_ase([calcium_water(charge=1)])
    molecules.multiplicities[:] = 1
    assert "leaves 29 electrons" in xtb_faults(molecules)[0]


@pytest.mark.usefixtures("xtb")
def test_what_only_the_calculation_shows_is_reported_for_that_molecule(built):
    bare = Atoms("H2", [[0, 0, 0], [0, 0, 1]], info={"charge": 2})
    found, faults = levels_of(built("O2"), built("H2O"), bare)
    assert list(found) == [1]
    assert "open shell" in faults[0]
    assert "no occupied valence orbital" in faults[2]


@pytest.mark.usefixtures("xtb")
def test_safer_settings_reach_the_same_levels_or_the_failure_is_reported(built, monkeypatch):
    atoms, attempts = built("CH3CONH2"), gfn2._ATTEMPTS
    expected = Orbitals.of(*gfn2.solved(atoms.numbers, atoms.positions, 0)).energies
    for safer in attempts[1:]:
        monkeypatch.setattr(gfn2, "_ATTEMPTS", ({"max-iter": 2}, safer))
        retried = Orbitals.of(*gfn2.solved(atoms.numbers, atoms.positions, 0)).energies
        np.testing.assert_allclose(retried, expected, atol=2e-3)
    monkeypatch.setattr(gfn2, "_ATTEMPTS", ({"max-iter": 2},))
    found, faults = levels_of(atoms)
    assert not found
    assert "xTB failed, also with safer settings" in faults[0]


def test_each_geometry_and_charge_is_calculated_once(built, calculations):
    water, moved = built("H2O"), built("H2O")
    moved.positions[0, 2] += 0.01
    first = levels_of(water, water, calcium_water(charge=0))[0]
    assert calculations == [0, 0]
    again = levels_of(water, moved, calcium_water(charge=2))[0]
    assert calculations == [0, 0, 0, 2]
    for field, cached in zip(first[0], again[0], strict=True):
        np.testing.assert_array_equal(field, cached)


def test_an_interrupted_run_resumes(built, calculations, monkeypatch):
    frames, counted = [built("H2O"), built("NH3")], single_point.solved

    def interrupted(numbers, *rest):
        if 7 in numbers:
            raise KeyboardInterrupt
        return counted(numbers, *rest)

    monkeypatch.setattr(xtb, "_WORK_A_JOB", 5)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(single_point, "solved", interrupted)
        levels_of(*frames)
    assert len(levels_of(*frames)[0]) == len(calculations) == 2


@pytest.mark.usefixtures("xtb")
def test_a_damaged_cache_costs_only_time(built, tmp_path):
    (tmp_path / "xtb.sqlite").write_text("not a database, " * 100)
    with pytest.warns(UserWarning, match="xtb.sqlite cannot be used"):
        assert list(levels_of(built("H2O"))[0]) == [0]


def test_without_tblite_the_error_says_how_to_get_it(built, monkeypatch):
    monkeypatch.setattr(xtb, "xtb_installed", lambda: False)
    with pytest.raises(ImportError, match=r"extra xtb: pip install"):
        levels_of(built("H2O"))


def test_workers_serve_a_script_with_no_main_guard(sample, tmp_path, calculations):
    script = tmp_path / "script.py"
    script.write_text(
        "import krrjax\n"
        "from krrjax.orbitals import xtb\n"
        "xtb._WORK_A_JOB = 500\n"
        "print(len(list(xtb.xtb_records(krrjax.datasets.qm9_sample()[:8], {}))))\n"
    )
    environment = os.environ | {"LOKY_MAX_CPU_COUNT": "2"}
    run = subprocess.run([sys.executable, script], capture_output=True, text=True, env=environment)
    assert (run.returncode, run.stdout) == (0, "8\n"), run.stderr
    cached = dict(xtb_records(sample[:8], {}))
    assert not calculations
    for row in range(8):
        here = Orbitals.of(*gfn2.solved(sample[row].numbers, sample[row].positions, 0))
        np.testing.assert_allclose(
            Orbitals.unpacked(cached[row]).energies, here.energies, atol=1e-4
        )


def test_a_full_cache_forgets_its_oldest_records(sample, calculations, monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "MOST_BYTES", 200_000)
    for one in sample[:40]:
        xtb.xtb_failures(one)
    assert (tmp_path / "xtb.sqlite").stat().st_size < 300_000
    xtb.xtb_failures(sample[39])
    assert len(calculations) == 40
    xtb.xtb_failures(sample[0])
    assert len(calculations) == 41


def test_a_damaged_record_is_calculated_again(built, calculations, tmp_path):
    frames = [built("C6H6"), built("H2O")]
    expected = levels_of(*frames)[0][0]
    path = tmp_path / "xtb.sqlite"
    content = path.read_bytes()
    start = content.index(expected.energies.tobytes())
    path.write_bytes(content[:start] + bytes(8) + content[start + 8 :])
    for _ in range(2):
        np.testing.assert_allclose(levels_of(*frames)[0][0].energies, expected.energies)
    assert len(calculations) == 3


def test_a_failure_is_tried_again(built, calculations, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(gfn2, "_ATTEMPTS", ({"max-iter": 2},))
        assert list(levels_of(built("H2O"))[1]) == [0]
    assert list(levels_of(built("H2O"))[0]) == [0] and len(calculations) == 2


def test_another_tblite_calculates_afresh(built, calculations, monkeypatch):
    levels_of(built("H2O"))
    monkeypatch.setattr(xtb, "version", lambda package: "99.0")
    levels_of(built("H2O"))
    assert len(calculations) == 2
