import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rdkit import Chem

import dpo

EXAMPLES = [
    ("c1ccc2cc3cc4ccccc4cc3cc2c1", "3-3*a", None),
    ("c1ccc2c(c1)ccc1c3ccccc3ccc21", "1+b+d", "1+4*b/3+2*d/3"),
    ("c1ccc2cc3c(ccc4ccc5cc6ccccc6cc5c43)cc2c1", "2-a+b+c+c*d", None),
    ("c1ccc2cc3c(ccc4cc5c(ccc6ccccc65)cc43)cc2c1", "2-a+b+b*d+d^2", "2-a+3*b/2+b*d+d^2/2"),
    ("c1ccc2cc3c(cc2c1)sc1ccccc13", "2-a-af", None),
    ("c1ccc2c(c1)ccc1c3ccsc3ccc21", "1+b+df", "1+b+(d+df-af)/3"),
    ("c1ccc2cc3c(ccc4ccc5c6ccc7ccsc7c6ccc5c43)cc2c1", "2-a+b+c+b*d+c*df", "2-a+b+c"),
    (
        "c1cc2cc3cc4ccc5cc6ccc7c8ccsc8ccc7c6cc5c4cc3cc2s1",
        "3-3*a-af+b+b*d+c*d+b*df^2",
        "3-3*a-af+b+b*d+c*d",
    ),
    ("c1ccc2ccccc2c1", "1", None),
    ("c1ccc2c(c1)c1ccccc1c1ccccc21", "1+2*b", None),
]
TURNS = st.lists(st.integers(-1, 1), max_size=9)
ENDS = st.sampled_from(["benzene", "thiophene"])


@pytest.mark.parametrize(("smiles", "full", "truncated"), EXAMPLES)
def test_worked_examples(smiles, full, truncated):
    assert dpo.polynomial(smiles, truncated=False) == dpo.parse(full)
    assert dpo.polynomial(smiles, truncated=True) == dpo.parse(truncated or full)


def test_prints_python_syntax_with_exact_fractions():
    assert str(dpo.polynomial(EXAMPLES[3][0])) == "2 - a + 3*b/2 + b*d + d**2/2"


@given(TURNS, ENDS, ENDS, st.booleans(), st.integers(1, 10**6))
def test_spelling_and_mirror_image_do_not_matter(chain, turns, first, last, truncated, seed):
    molecule = Chem.MolFromSmiles(chain(turns, first, last))
    kekule = Chem.Mol(molecule)
    Chem.Kekulize(kekule, clearAromaticFlags=True)
    spellings = [
        *Chem.MolToRandomSmilesVect(molecule, 3, randomSeed=seed),
        kekule,
        Chem.MolToSmiles(kekule, kekuleSmiles=True),
        Chem.AddHs(molecule),
        f" {Chem.MolToSmiles(Chem.AddHs(molecule))}\n",
        chain([-turn for turn in turns], first, last),
    ]
    expected = str(dpo.polynomial(molecule, truncated))
    assert {str(dpo.polynomial(spelling, truncated)) for spelling in spellings} == {expected}


@given(TURNS)
def test_each_fused_bond_of_a_benzenoid_counts_once(chain, turns):
    counting = {"a": 0, "b": 1, "c": 1, "d": 1}
    assert dpo.polynomial(chain(turns), truncated=False).evaluate(counting) == len(turns) + 1


def test_the_callers_molecule_is_untouched():
    molecule = Chem.AddHs(Chem.MolFromSmiles("c1ccc2sccc2c1"))
    before = molecule.ToBinary()
    dpo.draw(molecule)
    assert molecule.ToBinary() == before


@pytest.mark.parametrize(
    ("molecule", "reason"),
    [
        ("c1ccccc1", "fewer than two fused rings"),
        ("c1ccc(cc1)-c1ccccc1", "linked by a bond"),
        ("c1cc2ccc3cccc4ccc(c1)c2c34", "peri-fused"),
        ("c1ccc2nc3ccccc3cc2c1", "contains N"),
        ("c1ccc2cc3occc3cc2c1", "contains O"),
        ("*c1ccc2ccccc2c1", r"contains \*"),
        ("Cc1ccc2ccccc2c1", "substituent"),
        ("C=C1C=CC(=C)c2ccccc12", "substituent"),
        ("C1CCC2CC3CCCCC3CC2C1", "saturated"),
        ("c1ccc2CCC=Cc2c1", "saturated"),
        ("c1ccc2cccc2cc1", "ring of [57] C and 0 S"),
        ("c1ccc2Sc3ccccc3Sc2c1", "ring of 4 C and 2 S"),
        ("c1ccc2c(c1)c1ccccc12", "ring of 4 C"),
        ("C1=CC2=CC=C1S2", "ring|bridged"),
        ("c1ccc2c#cccc2c1", "not bonded as in benzene"),
        ("C1=S=Cc2ccccc12", "not bonded as in benzene"),
        ("c1ccc2[c-]cccc2c1", "charged"),
        ("c1ccc2[c]cccc2c1", "radical"),
        ("c1ccc2ccccc2c1.c1ccc2ccccc2c1", "several fragments"),
        ("c1ccc2ccccc2c1.[H+]", "several fragments"),
        ("c1ccc2ccccc2c1.[H][H]", "several fragments"),
        ("c1ccc2ccccc2c", "not valid SMILES"),
        ("c1ccc2cccc2c1", "not a valid molecule"),
        ("c1ccc2ccccc2c1 C", "space"),
        ("c1ccc2ccccc2c1é", "special character"),
        ("", "empty"),
        (None, "NoneType, not SMILES"),
        pytest.param("C" * 403, "limit of 402 heavy atoms", id="atoms"),
        pytest.param("C" * 10_001, "limit of 10,000 characters", id="characters"),
    ],
)
def test_outside_the_domain_is_refused_with_its_reason(molecule, reason, capfd):
    with pytest.raises(dpo.DomainError, match=reason):
        dpo.polynomial(molecule)
    assert capfd.readouterr().err == ""


def test_the_largest_molecule_is_described(chain):
    assert dpo.polynomial(chain([0] * 98), truncated=False) == dpo.parse("99 - 99*98/2*a")


def test_full_descriptor_matches_the_published_polynomials(published):
    theirs = [dpo.parse(p).substitute(dpo.datasets.ZERO_SYMBOLS) for p in published.polynomials]
    ours = [dpo.polynomial(smiles, truncated=False) for smiles in published.smiles]
    assert [row + 1 for row in range(248) if ours[row] != theirs[row]] == [50, 142, 213]


def test_branched_compas_molecules_count_each_fused_bond_once(outside_data):
    with (outside_data / "compas" / "compas-1D_cam-b3lyp_aug-cc-pvdz.csv").open() as stream:
        rows = list(csv.DictReader(stream))[:-1:20]
    for row in rows:
        total = dpo.polynomial(row["smiles"], False).evaluate({"a": 0, "b": 1, "c": 1, "d": 1})
        assert total == pytest.approx(int(row["n_rings"]) - 1)


def test_drawing_labels_every_fused_bond():
    (panel,) = dpo.draw(EXAMPLES[7][0], truncated=False).axes
    labels = sorted(text.get_text() for text in panel.texts)
    assert len(labels) == 7 + 2
    assert {"S", "b", "b·d", "c·d", "b·df²", "1−a"} <= set(labels)
    assert sum(patch.get_facecolor()[3] > 0 for patch in panel.patches) == 4
