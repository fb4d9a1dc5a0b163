import numpy as np
import pandas as pd
import pytest

from krrjax import read
from krrjax.molecules.labels import label_values

WATER = "3\n{}\nO 0 0 0.119\nH 0 0.763 -0.477\nH 0 -0.763 -0.477\n"
FLUORIDE = "2\n{}\nF 0 0 0\nH 0 0 0.92\n"


def test_the_index_of_pandas_is_no_name(data):
    with pytest.warns(UserWarning, match=r"No molecule matches '3\.xyz' .*1 unmatched"):
        molecules = read(data / "join-index", labels=data / "join-index.csv")
    assert molecules.properties["homo"].tolist() == [-7.97, -10.2]


def test_a_column_of_numbers_joins_only_when_chosen(data, saved):
    labels = saved("a.csv", "row,number,homo\n0,1,-7.97\n1,2,-10.2\n")
    with pytest.raises(ValueError, match=r"row, number, homo.*--name-column"):
        read(data / "join-index", labels=labels)
    molecules = read(data / "join-index", labels=labels, name_column="Number")
    assert molecules.properties["homo"].tolist() == [-7.97, -10.2]
    with pytest.raises(ValueError, match="It has: row, number, homo"):
        read(data / "join-index", labels=labels, name_column="numbr")


def test_two_molecules_never_take_one_row(data, saved):
    with pytest.raises(ValueError, match=r"line 2 fits two different .*setA/mol1.*setB/mol1"):
        read(data / "join-same-name", labels=data / "join-same-name.csv")
    labels = saved("a.csv", "name,homo\nx,-7\n")
    with pytest.raises(ValueError, match=r"frame 1.*frame 2"):
        read(saved("a.xyz", WATER.format("name=x") + FLUORIDE.format("name=x")), labels=labels)
    with pytest.raises(ValueError, match="two different molecules"):
        read(saved("a.smi", "CCO x\nCOC x\n"), labels=labels)
    copies = read(saved("b.xyz", WATER.format("name=x") * 2), labels=labels)
    assert copies.properties["homo"].tolist() == [-7, -7]


def test_smiles_join_as_molecules(data, saved):
    molecules = read(data / "join-case.smi", labels=data / "join-case.csv")
    np.testing.assert_array_equal(molecules.properties["homo"], [-6.7, np.nan])
    with pytest.raises(ValueError, match=r"C1CCCCC1.*no row of .*join-case\.csv has it"):
        label_values(molecules, "homo")
    respelled = pd.DataFrame({"smiles": ["C1=CC=CC=C1", "C(C1)CCCC1"], "homo": [-6.7, -7.9]})
    assert read(data / "join-case.smi", labels=respelled).properties["homo"].tolist() == [
        -6.7,
        -7.9,
    ]
    with pytest.raises(ValueError, match="lines 2 and 3 give different labels"):
        read(data / "join-case.smi", labels=saved("a.csv", "smiles,homo\nCCO,1\nOCC,2\n"))


def test_smiles_under_another_heading_keep_their_letter_case(data, saved):
    molecules = read(data / "join-case.smi", labels=saved("a.csv", "name,homo\nc1ccccc1,-6.7\n"))
    np.testing.assert_array_equal(molecules.properties["homo"], [-6.7, np.nan])


@pytest.mark.parametrize("numbers", [(0, 1, 2), (1, 2), (0, 1, 2, 3)])
def test_made_up_names_never_join_by_accident(saved, numbers):
    frames = saved("mol.xyz", WATER.format("") * 3)
    labels = saved("a.csv", "name,homo\n" + "".join(f"mol_{n},{n}\n" for n in numbers))
    with pytest.raises(ValueError, match="may be shifted"):
        read(frames, labels=labels)
    whole = saved("b.csv", "name,homo\nmol_3,3\nmol_1,1\nmol_2,2\n")
    assert read(frames, labels=whole).properties["homo"].tolist() == [1, 2, 3]


def test_tmqm(data):
    molecules = read(data / "tmqm.xyz", labels=data / "tmqm.csv")
    assert molecules.names.tolist() == ["AAAAAA", "BBBBBB"]
    assert (molecules.charges.tolist(), molecules.multiplicities.tolist()) == ([-1, 0], [1, 1])
    assert molecules.properties["HOMO_Energy"].tolist() == [-0.07, -0.31]
    assert "q" not in molecules.properties


def test_a_key_of_a_frame_can_name_it(saved):
    frames = saved("a.xyz", WATER.format("tag=w") + FLUORIDE.format("tag=f"))
    labels = saved("a.csv", "name,homo\nf,-10.2\nw,-7.97\n")
    molecules = read(frames, labels=labels, name_column="tag")
    assert molecules.properties["homo"].tolist() == [-7.97, -10.2]
