"""The sets that the orbital model is measured on, and their splits.

Each set but the 248 aromatics has a development part, on which the model's constants were chosen.
It is always in training. docs/orbital.md names the test molecules that were in view all the same.
"""

from dataclasses import replace
from functools import cache

import numpy as np

import krrjax
from benchmarks.harness import data_file, qm9_split
from dpo.datasets import polyaromatics, stratified_split
from krrjax.models.geometry import with_recipe
from krrjax.molecules.container import Molecules
from krrjax.molecules.embedding import embed_smiles
from krrjax.orbitals.xtb import xtb_failures

ORBITALS = ["homo", "lumo", "gap"]
QM9_TEST = 10_000
# The file, its HOMO and LUMO, and the size of the development part.
FILES = {
    "oe62": ("oe62/oe62_gw_chnof.extxyz.gz", "homo_gw_eV", "lumo_gw_eV", 1000),
    "hopv": ("hopv/hopv15.extxyz.gz", "homo_eV", "lumo_eV", 125),
    "aa": ("aa/aa_like.extxyz.gz", "homo_eV", "lumo_eV", 124),
}
_LARGEST_DONOR = 85


def with_energies(molecules: Molecules, homo: np.ndarray, lumo: np.ndarray) -> Molecules:
    properties = {"homo": homo, "lumo": lumo, "gap": lumo - homo}
    return replace(molecules, properties=properties, units=dict.fromkeys(properties, "eV"))


def from_smiles(smiles: np.ndarray, homo: np.ndarray, lumo: np.ndarray) -> Molecules:
    """Less those that cannot be embedded."""
    molecules, faults = embed_smiles(list(smiles))
    return with_energies(molecules, homo, lumo)[np.delete(np.arange(len(smiles)), list(faults))]


def usable(molecules: Molecules, recipe: int) -> Molecules:
    """With the geometries of a recipe, or their own for 0, less those that fail."""
    molecules, faults = with_recipe(molecules, recipe) if recipe else (molecules, {})
    molecules = molecules[np.delete(np.arange(len(molecules)), list(faults))]
    return molecules[np.delete(np.arange(len(molecules)), list(xtb_failures(molecules)))]


def energies(molecules: Molecules) -> np.ndarray:
    return np.column_stack([molecules.properties[name] for name in ORBITALS])


@cache
def shuffled(name: str) -> tuple[Molecules, int]:
    """A set, and how many of its first molecules are the development part."""
    file, homo, lumo, development = FILES[name]
    molecules = krrjax.read(data_file(file))
    columns = molecules.properties
    molecules = with_energies(molecules, columns[homo], columns[lumo])
    if "system" in columns:
        molecules.properties["system"] = columns["system"]
    molecules = molecules[molecules.sizes <= _LARGEST_DONOR] if name == "hopv" else molecules
    return molecules[np.random.default_rng(2019).permutation(len(molecules))], development


@cache
def aromatics() -> Molecules:
    """The DPO paper's 248, as published."""
    data = polyaromatics()
    return from_smiles(data.smiles, -data.ip, -data.ea)


def split(name: str, size: int, seed: int) -> tuple[Molecules, Molecules]:
    """`size` molecules to train on, and the test set."""
    if name == "qm9":
        return qm9_split(size, QM9_TEST)
    if name == "dpo":
        training, test = stratified_split(polyaromatics().gap, size, seed)
        return aromatics()[training], aromatics()[test]
    molecules, development = shuffled(name)
    others = development + np.random.default_rng(seed).permutation(len(molecules) - development)
    order = np.concatenate([np.arange(development), others])
    return molecules[order[:size]], molecules[order[size:]]
