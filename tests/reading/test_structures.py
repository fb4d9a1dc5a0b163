import json

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from krrjax import read
from krrjax.molecules.checks import electronic_states
from krrjax.molecules.reading import read_batches

HYDROXIDE = "2\n{}\nO 0 0 0\nH 0 0 0.97\n"


def formula(molecules):
    return molecules.to_ase()[0].get_chemical_formula()


@pytest.mark.parametrize(
    ("name", "charge"),
    [
        ("charge-turbomole/coord", -2),
        ("charge-turbomole", -2),
        ("charge-comment.xyz", -2),
        ("charge-smiles.xyz", -2),
        ("charge-columns.pdb", 2),
    ],
)
def test_stated_charges(data, name, charge):
    assert electronic_states(read(data / name)).tolist() == [[charge, 1]]


@pytest.mark.parametrize(
    ("comment", "state"),
    [
        ("-1 1", [-1, 1]),
        ("charge -1", [-1, 1]),
        ("Total charge: +1, mult: 3", [1, 3]),
        ("E=-75.7 Charge: -1", [-1, 1]),
        ("q=-1", [-1, 1]),
        ("chrg=1 uhf=2", [1, 3]),
        ("smiles=[OH-]", [-1, 1]),
        ("smiles=[OH-] charge=0", [0, 2]),
        ("smiles=C[O-]", [0, 2]),
        ('note="charge 1 was tried"', [0, 2]),
        ("partial charge 0.4", [0, 2]),
        ("discharge 1", [0, 2]),
    ],
)
def test_charges_in_a_comment(saved, comment, state):
    assert electronic_states(read(saved("a.xyz", HYDROXIDE.format(comment)))).tolist() == [state]


def test_charges_in_the_files_of_xtb_and_fhi_aims(saved):
    path = saved("jobs/a/start.xyz", HYDROXIDE.format(""))
    saved("jobs/a/.CHRG", "1\n")
    saved("jobs/a/.UHF", "2\n")
    geometry = saved("jobs/b/geometry.in", "atom 0 0 0 O\natom 0 0 0.97 H\n")
    saved("jobs/b/control.in", "# charge 3\n  xc pbe\n  charge   -1.0\n")
    saved("jobs/c/start.xyz", HYDROXIDE.format(""))
    assert electronic_states(read(path.parents[1])).tolist() == [[1, 3], [-1, 1], [0, 2]]
    assert (read(path).charges[0], read(geometry).charges[0]) == (1, -1)
    with pytest.raises(ValueError, match="states charge -1, but the file beside it states 1"):
        read(saved("jobs/a/start.xyz", HYDROXIDE.format("charge=-1")))


def test_turbomole_in_angstrom_and_in_bohr(data):
    assert pdist(read(data / "angstrom-turbomole/coord").positions).min() == pytest.approx(
        1.09, abs=0.005
    )
    assert pdist(read(data / "charge-turbomole/coord").positions).min() == pytest.approx(
        1.28, abs=0.01
    )


@pytest.mark.parametrize(
    "name", ["one-model.pdb", "placeholder-cell.pdb", "lower-case-v2000.sdf", "tripos.mol2"]
)
def test_methanol(data, resaved, name):
    molecules = read(resaved(name, (data / name).read_text()))
    assert molecules.numbers.tolist() == [6, 8, 1, 1, 1, 1]
    assert molecules.positions[1] == pytest.approx([0.913, -0.439, -0.396], abs=1e-3)
    assert electronic_states(molecules).tolist() == [[0, 1]]


def test_pdb_names_models_and_cells(data, saved):
    assert formula(read(data / "no-element-column.pdb")) == "C2H5NO2"
    text = (data / "one-model.pdb").read_text().removesuffix("END\n")
    assert read(saved("a.pdb", text * 2)).sizes.tolist() == [6, 6]
    ion = "HETATM    1 CA    CA A   1       0.000   0.000   0.000\n"
    assert formula(read(saved("b.pdb", ion))) == "Ca"
    with pytest.raises(ValueError, match="periodic cell"):
        read(saved("c.pdb", "CRYST1   10.000   10.000   10.000  90.00  90.00  90.00\n" + text))


def test_mol2_names_charges_and_damage(data, saved):
    text = (data / "tripos.mol2").read_text()
    ion = (
        "@<TRIPOS>MOLECULE\nion\n2 1\n@<TRIPOS>ATOM\n1 O 0 0 0 O.3 1 X -1.2\n2 H 0 0 1 H 1 X 0.21\n"
    )
    formate = "@<TRIPOS>MOLECULE\n\n4 3\nSMALL\n@<TRIPOS>ATOM\n1 C 0 0 0 C.2\n2 O 1.1 0.6 0 O.co2\n"
    formate += "3 O -1.1 0.6 0 O.co2\n4 H 0 -1.1 0 H\n@<TRIPOS>BOND\n1 1 2 ar\n2 3 1 ar\n3 1 4 1\n"
    ((molecules, faults),) = read_batches(saved("a.mol2", text + ion + formate + text[:150]))
    assert molecules.names.tolist()[:3] == ["small_1", "ion", "a_3"]
    assert molecules.charges[1:3].tolist() == [-1, -1]
    assert list(faults) == [3] and "of the 6 atoms" in faults[3]


@pytest.mark.parametrize(
    "variables", ["\n\nroh 0.96\nang 104.5\n", "\n Variables:\n roh=0.96\n ang = 104.5"]
)
def test_a_z_matrix(data, saved, variables):
    text = (data / "zmatrix.gjf").read_text().partition("\n\nroh")[0] + variables
    for path in (data / "zmatrix.gjf", saved("a.gjf", text)):
        atoms = read(path).to_ase()[0]
        assert atoms.get_distances(0, [1, 2]) == pytest.approx(0.96)
        assert atoms.get_angle(1, 0, 2) == pytest.approx(104.5)


def test_labels_in_a_database(data):
    molecules = read(data / "labels-in.db")
    assert molecules.names.tolist() == ["methanol", "oxalate"]
    assert molecules.properties["homo"].tolist() == [-7.2, 5.1]
    assert molecules.charges.tolist() == [0, -2]


def test_schnetpack_keeps_its_labels_in_data(outside_data):
    molecules = read(outside_data / "outputs/schnetpack_qm9.db")
    assert len(molecules) == 20 and molecules.units["homo"] == "eV"
    assert molecules.properties["homo"][0] == pytest.approx(-10.55, abs=0.005)


def test_the_basis_set_limit_of_oe62(saved):
    rows = [[HYDROXIDE.format(""), [-9.5], [0.5]], [HYDROXIDE.format(""), None, None]]
    frame = {"columns": ["xyz_pbe_relaxed", "cbs_occ_gw", "cbs_unocc_gw"], "data": rows}
    molecules = read(saved("df.json", json.dumps(frame)))
    np.testing.assert_array_equal(molecules.properties["homo_gw_cbs"], [-9.5, np.nan])
    assert (molecules.properties["lumo_gw_cbs"][0], molecules.units["lumo_gw_cbs"]) == (0.5, "eV")
