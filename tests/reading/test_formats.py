import bz2
import gzip
import lzma
import shutil

import ase.io
import numpy as np
import pandas as pd
import pytest
from ase.build import molecule
from rdkit import Chem
from rdkit.Chem import AllChem

from krrjax import read
from krrjax.molecules.checks import electronic_states, valid_molecules
from krrjax.molecules.reading import holds_smiles, read_batches
from krrjax.support import sources

WATER = "3\n{}\nO 0 0 0.119\nH 0 0.763 -0.477\nH 0 -0.763 -0.477\n"
HARTREE = 27.2113862


def mol_block(smiles, name="", v3000=False):
    mol = Chem.AddHs(Chem.MolFromSmiles(smiles))
    AllChem.EmbedMolecule(mol, randomSeed=1)
    mol.SetProp("_Name", name)
    return Chem.MolToMolBlock(mol, forceV3000=v3000)


def test_qm9_as_published(outside_data):
    molecules = read(outside_data / "qm9-raw/dsgdb9nsd_000212.xyz")
    assert molecules.sizes.tolist() == [13]
    assert molecules.properties["homo"][0] == pytest.approx(-5.4586, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "labels", "count"), [("qm9.csv", None, 10), ("qm9_mini.sdf", "qm9_mini.sdf.csv", 21)]
)
def test_moleculenet(outside_data, name, labels, count):
    folder = outside_data / "qm9-raw"
    molecules = read(folder / name, labels=labels and folder / labels)
    assert len(molecules) == count and molecules.sizes[:3].tolist() == [5, 4, 3]
    assert molecules.properties["homo"][0] == pytest.approx(-10.55, abs=0.005)
    assert molecules.properties["u0_atom"][0] == pytest.approx(-17.172, abs=0.001)
    assert molecules.units["homo"] == molecules.units["u0_atom"] == "eV"


def test_the_damaged_entry_of_moleculenet_shifts_no_label(outside_data):
    path = outside_data / "qm9-raw/qm9_mini.sdf"
    molecules = read(path, labels=f"{path}.csv")
    assert molecules.sizes[-2:].tolist() == [12, 14]
    assert molecules.properties["homo"][-1] == pytest.approx(-0.3167 * HARTREE)
    with pytest.raises(ValueError, match=r"gdb_20_invalid.*coincide"):
        valid_molecules(molecules)
    assert list(next(read_batches(path))[1]) == [19]


def test_oe62_as_extended_xyz_agrees_with_ase(outside_data, tmp_path):
    path = outside_data / "oe62/oe62_gw_chnof.extxyz.gz"
    # ASE seeks for each frame, which takes a minute in a compressed file.
    (tmp_path / "a.xyz").write_bytes(gzip.decompress(path.read_bytes()))
    molecules, frames = read(path), ase.io.read(tmp_path / "a.xyz", ":")
    assert molecules.positions.tolist() == np.vstack([it.positions for it in frames]).tolist()
    assert molecules.properties["homo_gw_eV"].tolist() == [it.info["homo_gw_eV"] for it in frames]


def test_the_qm9_layout(resaved):
    comment = "gdb 3\t1\t2\t3\t1.8\t6.3\t-0.25\t0.05\t0.3\t19\t0.02\t-76\t-76\t-76\t-76\t6.0\t"
    molecules = read(
        resaved("a.xyz", WATER.format(comment) + "1\t2\t3\nO\tO\t\nInChI=1\tInChI=1\n")
    )
    assert molecules.properties["homo"][0] == pytest.approx(-0.25 * HARTREE)
    assert (molecules.names[0], molecules.smiles[0], molecules.charges[0]) == ("gdb_3", "O", 0)
    assert (molecules.units["homo"], molecules.units["mu"]) == ("eV", "D")


@pytest.mark.parametrize(
    ("homo", "value", "unit"), [(-0.25, -0.25 * HARTREE, "eV"), (-7, -7, None)]
)
def test_moleculenet_columns_are_not_converted_twice(saved, homo, value, unit):
    text = f"mol_id;smiles;HOMO;lumo;gap;zpve;u0;u298;g298\ngdb_3;O;{homo};0.1;0.3;0;1;1;1\n"
    molecules = read(saved("a.csv", text.replace(".", ",")))
    assert molecules.properties["HOMO"][0] == pytest.approx(value)
    assert molecules.units.get("HOMO") == unit


def test_oe62_json(resaved):
    frame = pd.DataFrame(
        {
            "refcode_csd": ["BBB", "AAA"],
            "canonical_smiles": ["O\t\n", "O"],
            "xyz_pbe_relaxed": [WATER.format("")] * 2,
            "energies_occ_pbe": [[-20.0, -7.0], [-21.0, -6.0]],
            "energies_unocc_pbe": [[-1.0, 3.0], [-2.0, 4.0]],
            "energies_occ_gw_qzvp": [np.nan, [-30.0, -9.0]],
        },
        index=[7, 2],
    )
    molecules = read(resaved("df_62k.json", frame.to_json(orient="split")))
    assert (molecules.names.tolist(), molecules.smiles.tolist()) == (["BBB", "AAA"], ["O", "O"])
    assert molecules.properties["homo"].tolist() == [-7, -6]
    assert molecules.properties["lumo_pbe"].tolist() == [-1, -2]
    np.testing.assert_array_equal(molecules.properties["homo_gw_qzvp"], [np.nan, -9])
    assert molecules.units["homo_gw_qzvp"] == "eV" and molecules.sizes.tolist() == [3, 3]


def test_sdf(resaved):
    text = mol_block("CC(=O)[O-]", "acetate") + "> <homo>\n-1.5\n\n$$$$\n\n"
    text += mol_block("[CH3]") + ">  <homo>  (2)\n-6\n\n$$$$\n"
    text += mol_block("c1cc[nH]c1", "pyrrole", v3000=True) + "$$$$\n\n"
    molecules = read(resaved("a.sdf", text))
    assert molecules.names.tolist() == ["acetate", "a_2", "pyrrole"]
    assert molecules.sizes.tolist() == [7, 4, 10]
    assert electronic_states(molecules).tolist() == [[-1, 1], [0, 2], [0, 1]]
    np.testing.assert_array_equal(molecules.properties["homo"], [-1.5, -6, np.nan])


def test_sdf_entries_that_are_no_whole_3d_molecule(saved):
    drawing = Chem.MolToMolBlock(Chem.AddHs(Chem.MolFromSmiles("c1ccccc1")))
    planar = Chem.MolFromXYZBlock("3\n\nO 0 0 0\nH 0.76 0.59 0\nH -0.76 0.59 0\n")
    planar = Chem.RWMol(planar)
    for hydrogen in (1, 2):
        planar.AddBond(0, hydrogen, Chem.BondType.SINGLE)
    entries = [
        drawing,
        drawing.replace("2D", "3D"),
        Chem.MolToMolBlock(Chem.MolFromMolBlock(mol_block("CC(C)CO"))),
        mol_block("CCO")[:200] + "\n",
        Chem.MolToMolBlock(planar),
    ]
    path = saved("a.sdf", "$$$$\n".join(entries))
    ((molecules, faults),) = read_batches(path)
    assert molecules.sizes.tolist() == [0, 0, 0, 0, 3]
    for row, reason in enumerate(["2D drawing", "2D drawing", "10 more hydrogen", "cut short"]):
        assert reason in faults[row]
    with pytest.raises(ValueError, match=r"a\.sdf, entry 1, line 1: molecule 1 .*2D"):
        read(path)


def test_fhi_aims(resaved):
    text = "atom 0 0 0 O\ninitial_charge -1\natom 0 0 0.97 H\n"
    molecules = read(resaved("runs/hydroxide/geometry.in", text).parents[1])
    assert (molecules.names[0], molecules.charges[0]) == ("hydroxide", -1)
    assert molecules.positions.tolist() == [[0, 0, 0], [0, 0, 0.97]]
    cell = "lattice_vector 9 0 0\nlattice_vector 0 9 0\nlattice_vector 0 0 9\n"
    with pytest.raises(ValueError, match="periodic cell"):
        read(resaved("geometry.in", cell + text))


@pytest.mark.parametrize("suffix", ["traj", "pdb", "json", "db", "gjf"])
def test_formats_of_ase(tmp_path, suffix):
    atoms = molecule("CH3OH")
    ase.io.write(
        tmp_path / f"a.{suffix}", atoms, **({"charge": 1, "mult": 2} if suffix == "gjf" else {})
    )
    molecules = read((tmp_path / f"a.{suffix}").rename(tmp_path / f"a@1.{suffix}"))
    np.testing.assert_allclose(molecules.positions, atoms.positions, atol=1e-3)
    assert electronic_states(molecules).tolist() == [[1, 2] if suffix == "gjf" else [0, 1]]


def test_files_that_cannot_be_read(saved, tmp_path):
    for name, message in [
        ("a.docx", "no format"),
        ("a.traj", "cannot be read"),
        ("a.xlsx", "workbook"),
        ("a.xyz", "line 1: an XYZ file starts with"),
        ("a.xyz.gz", "cannot be unpacked"),
        ("a.zip", "cannot be unpacked"),
        ("a.tar.bz2", "cannot be unpacked"),
    ]:
        with pytest.raises(ValueError, match=f"{name}.*{message}"):
            read(saved(name, "some words\n"))
    with pytest.raises(FileNotFoundError):
        read(tmp_path / "absent.xyz")


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_files(tmp_path, suffix, module):
    packed = module.compress(WATER.format("homo=1").encode() * 2)
    path = tmp_path / f"a.xyz.{suffix}"
    path.write_bytes(packed)
    assert read(path).names.tolist() == ["a_1", "a_2"]
    path.write_bytes(packed[:-9])
    with pytest.raises(ValueError, match="damaged or cut short"):
        read(path)


@pytest.fixture
def folder(saved):
    for name in ("m10", "m2", "sub/m1"):
        saved(f"set/{name}.xyz", WATER.format("made by a program"))
    for stray in ("README", "._m2.xyz", "m2.log", "control.in", "labels.csv"):
        path = saved(f"set/{stray}", "not a molecule")
    return path.parent


@pytest.mark.parametrize("packing", [None, "zip", "bztar"])
def test_folders_and_archives_with_labels(folder, resaved, packing):
    labels = resaved("labels.csv", "File;HOMO;charge\nm1;-1,5;1\nother;0;0\nM2.xyz;-2,5;\n")
    path = shutil.make_archive(folder, packing, folder.parent, "set") if packing else folder
    with pytest.warns(UserWarning, match="No molecule matches 'other'"):
        molecules = read(path, labels=labels, unit="eV")
    order = np.argsort(molecules.names)
    assert molecules.names[order].tolist() == ["m10", "m2", "sub/m1"]
    np.testing.assert_array_equal(molecules.properties["HOMO"][order], [np.nan, -2.5, -1.5])
    np.testing.assert_array_equal(molecules.charges[order], [np.nan, np.nan, 1])
    assert molecules.units == {"HOMO": "eV"} and not holds_smiles(path)


def test_a_bad_file_in_a_folder_keeps_its_place(folder):
    (folder / "m3.xyz").touch()
    ((molecules, faults),) = read_batches(folder)
    assert molecules.names.tolist() == ["m2", "m3", "m10", "sub/m1"]
    assert list(faults) == [1] and "the file is empty" in faults[1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,homo\nx,1\n", "No name .*such as 'x'.*such as 'm2'"),
        ("name,homo\nm2,1\nm2,2\n", "lines 2 and 3 give different labels for 'm2'"),
    ],
)
def test_labels_that_cannot_be_joined(folder, saved, text, message):
    with pytest.raises(ValueError, match=message):
        read(folder, labels=saved("labels.csv", text))


def test_a_label_in_two_units_is_refused(saved):
    text = WATER.format('homo=1 units="_JSON {\\"homo\\": \\"eV\\"}"') + WATER.format("homo=2")
    with pytest.raises(ValueError, match=r"homo has eV in .*frame 1.* and no unit in .*frame 2"):
        read(saved("a.xyz", text))


@pytest.mark.parametrize("packing", ["zip", "bztar", None])
def test_the_limit_on_unpacked_size(saved, monkeypatch, packing):
    monkeypatch.setattr(sources, "ALWAYS_UNPACKED_BYTES", 10**5)
    path = saved("set/a.xyz", "\n" * 10**6)
    if packing:
        path = shutil.make_archive(path.parent, packing, path.parent)
    else:
        path = path.with_suffix(".xyz.gz")
        path.write_bytes(gzip.compress(b"\n" * 10**6))
    with pytest.raises(ValueError, match="500 times its size"):
        read(path)


def test_the_limit_on_a_line(saved):
    with pytest.raises(ValueError, match="line longer than 10 MB"):
        read(saved("a.xyz", "x" * 11 * 10**6))
