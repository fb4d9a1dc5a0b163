"""What the ready model is fitted to, and what is kept from it for tests."""

from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

import krrjax
from benchmarks.harness import data_file, qm9_split
from benchmarks.orbital.sets import from_smiles, usable, with_energies
from benchmarks.ready.label import LABELS
from dpo.datasets import polyaromatics
from krrjax.molecules.container import Molecules
from krrjax.molecules.embedding import RELAXED, smiles_fault

OWN_TEST, OWN_CALIBRATION = 200, 300
PUBCHEM_TEST, PUBCHEM_CALIBRATION, PUBCHEM_TRAINING = 300, 150, 650
QM9_TRAINING = 2800
# A scaffold as common as benzene stays in training.
_COMMONEST = 12


def scaffolds(molecules: Molecules) -> np.ndarray:
    """Bemis and Murcko's ring systems. A chain goes by its elements and its charge."""
    from rdkit import Chem, rdBase
    from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

    with rdBase.BlockLogs():
        mols = [Chem.MolFromSmiles(text) for text in molecules.smiles]
        return np.array([
            (mol and MurckoScaffoldSmiles(mol=mol)) or f"{np.unique(one.numbers)} {one.charges[0]}"
            for mol, one in zip(mols, molecules, strict=True)
        ])  # fmt: skip


@cache
def own() -> dict[str, Molecules]:
    """The project's own labels: "test" and "calibration" have scaffolds that "training" lacks."""
    molecules = usable(krrjax.read(LABELS), 0)
    molecules = with_energies(molecules, molecules.properties["homo"], molecules.properties["lumo"])
    counts = Counter(names := scaffolds(molecules))
    rare = np.random.default_rng(0).permutation(
        sorted(it for it in counts if counts[it] <= _COMMONEST)
    )
    before = np.cumsum([0, *(counts[it] for it in rare[:-1])])
    test = np.isin(names, rare[before < OWN_TEST])
    held = np.isin(names, rare[before < OWN_TEST + OWN_CALIBRATION])
    return {
        "test": molecules[test],
        "calibration": molecules[held & ~test],
        "training": molecules[~held],
    }


@cache
def pubchem(part: str) -> Molecules:
    """A random "test", "calibration" or "training" part of PubChemQC's single molecules."""
    table = pd.read_csv(data_file("pubchemqc/pubchemqc_b3lyp.csv"))
    table = table[[not smiles_fault(text) for text in table["smiles"]]].drop_duplicates("smiles")
    order = np.random.default_rng(0).permutation(len(table))
    parts = np.split(order, np.cumsum([PUBCHEM_TEST, PUBCHEM_CALIBRATION, PUBCHEM_TRAINING]))
    table = table.iloc[parts[["test", "calibration", "training"].index(part)]]
    return usable(
        from_smiles(*(table[it].to_numpy() for it in ("smiles", "homo_eV", "lumo_eV"))), RELAXED
    )


def sources() -> list[Molecules]:
    """The training molecules of each source. None has a ring system of the test's."""
    aromatics = polyaromatics(corrected=True)
    qm9 = qm9_split(QM9_TRAINING, 0)[0]
    others = [
        pubchem("training"),
        with_energies(qm9, qm9.properties["homo"], qm9.properties["lumo"]),
        usable(from_smiles(aromatics.smiles, -aromatics.ip, -aromatics.ea), RELAXED),
    ]
    tested = [it for it in scaffolds(own()["test"]) if " " not in it]
    found = [Molecules.concatenate([own()["calibration"], own()["training"]])]
    found += [it[~np.isin(scaffolds(it), tested)] for it in others]
    return [replace(it, geometry="supplied", recipe=RELAXED) for it in found]
