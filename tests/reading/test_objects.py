import numpy as np
import pandas as pd
import pytest
from rdkit import Chem
from rdkit.Chem import AllChem
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import krrjax
from krrjax import read
from krrjax.molecules.checks import as_molecules, geometry_faults, holds_molecules
from krrjax.molecules.embedding import embed_smiles
from krrjax.support.tables import Columns, read_table

SMILES = ["CCO", "O", "CC(=O)[O-]"]
FRAME = pd.DataFrame({"Name": ["a", "b", "c"], "SMILES": SMILES, "homo": [-7.1, np.nan, 1 / 3]})


@pytest.mark.parametrize(
    "given",
    [
        SMILES,
        np.array(SMILES),
        np.array(SMILES, object)[:, None],
        pd.Series(SMILES, index=[5, 3, 9]),
        pd.Series(SMILES, dtype="category"),
        [Chem.MolFromSmiles(text) for text in SMILES],
        FRAME,
        pd.DataFrame({"ROMol": [Chem.MolFromSmiles(text) for text in SMILES]}),
    ],
    ids=range(8),
)
def test_smiles_in_any_container(given):
    assert holds_molecules(given)
    molecules = as_molecules(given)
    np.testing.assert_array_equal(molecules.positions, embed_smiles(SMILES)[0].positions)
    assert (molecules.charges.tolist(), molecules.geometry) == ([0, 0, -1], "embedded")


@pytest.mark.parametrize(
    "given",
    [np.ones((3, 2)), [[1, 2]], FRAME[["homo"]], FRAME[["homo"]].astype(object), [["1.5"]], None],
    ids=range(6),
)
def test_numbers_stay_features(given):
    assert not holds_molecules(given)


def test_a_bad_item_keeps_its_place_and_reason():
    molecules = as_molecules([None, "C", "C1CC", np.nan])
    faults = geometry_faults(molecules)
    assert molecules.sizes.tolist() == [0, 5, 0, 0]
    assert "missing" in faults[0] and "cannot be parsed" in faults[2]
    with pytest.raises(ValueError, match="Item 2 is neither"):
        as_molecules(["C", 3])


def test_rdkit_molecules_keep_their_coordinates():
    mol = Chem.AddHs(Chem.MolFromSmiles("CC(=O)[O-]"))
    AllChem.EmbedMolecule(mol, randomSeed=1)
    mol.SetProp("_Name", "acetate")
    mol.SetDoubleProp("homo", 1.5)
    molecules = as_molecules([mol])
    np.testing.assert_array_equal(molecules.positions, mol.GetConformer().GetPositions())
    assert (molecules.geometry, molecules.names[0], molecules.charges[0]) == (
        "supplied",
        "acetate",
        -1,
    )
    assert molecules.properties["homo"].tolist() == [1.5]
    assert as_molecules(Chem.RemoveHs(mol)).geometry == "embedded"


def test_smiles_in_a_pipeline_and_in_cross_validation():
    chains = [f"{'C' * size}{end}" for size in range(1, 5) for end in ("", "O", "N")]
    y = np.array([len(text) for text in chains], float)
    model = make_pipeline(
        krrjax.KernelRidge(sigma=200, lam=1e-6, descriptor=krrjax.CoulombMatrix(17))
    )
    folds = [(np.arange(12) % 4 != start, np.arange(12) % 4 == start) for start in range(2)]
    folds = [tuple(map(np.flatnonzero, fold)) for fold in folds]
    expected = cross_val_score(model, embed_smiles(chains)[0], y, cv=folds, error_score="raise")
    for given in (chains, pd.DataFrame({"smiles": chains})):
        assert cross_val_score(model, given, y, cv=folds) == pytest.approx(expected)


@pytest.mark.parametrize("form", ["frame", "indexed", "parquet", "xlsx"])
def test_frames_workbooks_and_parquet(tmp_path, form):
    given = {"frame": FRAME, "indexed": FRAME.set_index("Name")}.get(form, tmp_path / f"a.{form}")
    if form == "parquet":
        FRAME.to_parquet(given)
    elif form == "xlsx":
        with pd.ExcelWriter(given) as book:
            pd.DataFrame([["Computed in May"]]).to_excel(book, sheet_name="Notes")
            FRAME.to_excel(book, sheet_name="Data", startrow=2, startcol=1, index=False)
    molecules = read(given)
    assert (molecules.names.tolist(), molecules.smiles.tolist()) == (list("abc"), SMILES)
    assert list(molecules.properties) == ["homo"]
    np.testing.assert_allclose(molecules.properties["homo"], FRAME["homo"], rtol=1e-15)


def test_a_workbook_of_two_tables_names_them(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        for sheet in ("Train", "Test"):
            FRAME.to_excel(book, sheet_name=sheet)
    with pytest.raises(ValueError, match="sheets Train, Test"):
        read(tmp_path / "a.xlsx")


def test_two_columns_of_smiles(data, saved):
    path = data / "two-smiles-columns.csv"
    with pytest.raises(ValueError, match=r"solvent_smiles, solute_smiles.*--smiles-column"):
        read(path)
    assert read(path, smiles_column="Solute_SMILES").sizes.tolist() == [12, 14]
    path = saved("a.csv", "Run 4\nSMILES,solute,id,code\nO,CC,1,x\n")
    molecules = read(path, smiles_column="solute", name_column="code")
    assert (molecules.smiles.tolist(), molecules.names.tolist()) == (["CC"], ["x"])


def test_the_column_with_stereochemistry_is_taken(data):
    molecules = read(data / "pubchem-columns.csv")
    assert molecules.names.tolist() == ["cis-butene", "trans-butene"]
    cis, trans = (np.linalg.norm(one.positions[0] - one.positions[3]) for one in molecules)
    assert cis < 3.3 < 3.7 < trans


def test_without_a_header_fractions_are_a_label(data):
    molecules = read(data / "headerless.csv")
    assert molecules.names.tolist() == ["CCO", "CCN"]
    assert [values.tolist() for values in molecules.properties.values()] == [[-7.1, -6.2]]


@pytest.mark.parametrize(
    ("text", "smiles"),
    [
        ("Run 4\n\nCCO,-7.1\nCCN,-6.2\n", ["CCO", "CCN"]),
        ("sep=;\nCCO;-7,1\nCCN;-6,2\n", ["CCO", "CCN"]),
        ("C?O,-7.1\nCCN,-6.2\n", ["C?O", "CCN"]),
        ("CCO,\nCCN,-6.2\nC,-10.5\n", ["CCO", "CCN", "C"]),
    ],
)
def test_without_a_header_no_molecule_is_lost(saved, text, smiles):
    assert read_table(saved("a.csv", text)).smiles() == smiles


def test_cxsmiles(data, saved):
    assert read(data / "cxsmiles.csv").sizes.tolist() == [17, 9]
    table = read_table(saved("a.smi", "C[C@H](O)N |&1:1,r| first one\nCCO second\n"), Columns())
    assert (table.smiles(), table.names()) == (["C[C@H](O)N", "CCO"], ["first one", "second"])
    assert "a space" in embed_smiles(["CCOC |Sg:n:1,2::ht|"])[1][0]
