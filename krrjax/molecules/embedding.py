"""Geometries from SMILES: RDKit's ETKDG with a fixed seed, relaxed with a force field.

A geometry depends on the canonical SMILES and the recipe alone, so spelling, atom order, batch and
the number of cores do not change it. A model must be given the recipe that it was trained with:

1. As in krrjax 0.2.0.
2. Conjugated links are flat, an open double bond is trans, atoms with five or six neighbours get
   their shape, and a result whose bonds are not the molecule's is refused.
3. As 2, and then relaxed with xTB, which is `krrjax.models.geometry`'s part.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from krrjax.molecules.bonds import stretches
from krrjax.molecules.container import Molecules
from krrjax.molecules.faults import Faults, emptied, geometry_faults
from krrjax.molecules.force_field import relaxed_flat, relaxed_freely
from krrjax.molecules.graphs import graph_of_geometry, graph_of_smiles, with_open_choices_made
from krrjax.support.progress import progress
from krrjax.support.workers import in_parallel

FORCE_FIELD, RELAXED = 2, 3
SEED = 2019
MAX_EMBEDDING_SECONDS = 60

# Each attempt changes these ETKDG settings. Long chains need a random start, and strained cages
# need the rules about ordinary rings and torsions lifted.
_ATTEMPTS: tuple[dict[str, Any], ...] = (
    {"maxIterations": 10},
    {"maxIterations": 10, "useRandomCoords": True},
    {
        "maxIterations": 50,
        "useRandomCoords": True,
        "useBasicKnowledge": False,
        "useExpTorsionAnglePrefs": False,
        "ignoreSmoothingFailures": True,
    },
)
# Starting the other processes takes as long as embedding this many small molecules.
_PARALLEL_FROM = 100
_CHUNK = 25


class _Embedded(NamedTuple):
    numbers: np.ndarray = np.empty(0, int)
    positions: np.ndarray = np.empty((0, 3))
    charge: float = np.nan
    multiplicity: float = np.nan
    fault: str = ""


def smiles_fault(smiles: str) -> str:
    """Why a SMILES is not one molecule, or "". It is quick, and embeds nothing."""
    from rdkit import rdBase

    try:
        with rdBase.BlockLogs():
            graph_of_smiles(smiles)
    except ValueError as error:
        return str(error)
    return ""


def embed_smiles(smiles: Sequence[str], recipe: int = FORCE_FIELD) -> tuple[Molecules, Faults]:
    """One molecule for each SMILES, named after it. One that fails has no atoms, and a fault."""
    molecules, faults = _embed_all(graph_of_smiles, [(text,) for text in smiles], recipe)
    texts = np.array(smiles, dtype=object)
    return replace(molecules, names=texts, smiles=texts.copy()), faults


def reembed(molecules: Molecules, recipe: int = FORCE_FIELD) -> tuple[Molecules, Faults]:
    """The same molecules in the same order, with the geometries that their SMILES would get.

    Bonds come from `molecules.smiles` where that fits the atoms and the charge, and from the
    coordinates otherwise. A molecule that fails has no atoms, and a fault. A set that this
    `recipe` made is given back as it is.
    """
    unusable = geometry_faults(molecules)
    molecules = emptied(molecules, unusable)
    if (molecules.geometry, molecules.recipe) == ("embedded", recipe):
        return molecules, unusable
    spans = map(slice, molecules.offsets[:-1], molecules.offsets[1:])
    jobs = [
        (molecules.numbers[span], molecules.positions[span], charge, smiles)
        for span, charge, smiles in zip(spans, molecules.charges, molecules.smiles, strict=True)
    ]
    made, faults = _embed_all(graph_of_geometry, jobs, recipe)
    stated = molecules.multiplicities
    made = replace(
        made,
        names=molecules.names,
        smiles=molecules.smiles,
        remarks=np.where(molecules.remarks == "", made.remarks, molecules.remarks),
        properties=dict(molecules.properties),
        units=dict(molecules.units),
        multiplicities=np.where(np.isnan(stated), made.multiplicities, stated),
    )
    return made, faults | unusable


def _embed_all(
    graph_of: Callable[..., Any], jobs: list[Any], recipe: int
) -> tuple[Molecules, Faults]:
    if recipe not in (1, FORCE_FIELD):
        raise ValueError(f"This krrjax has embedding recipes 1 to {RELAXED}, not {recipe!r}.")
    run: Any = in_parallel if len(jobs) >= _PARALLEL_FROM else map
    chunks = (jobs[start : start + _CHUNK] for start in range(0, len(jobs), _CHUNK))
    made: list[_Embedded] = []
    with progress("Embedding", len(jobs)) as advance:
        for results in run(partial(_embed_chunk, graph_of, recipe), chunks):
            made += results
            advance(len(results))
    nothing = _Embedded()
    molecules = Molecules(
        numbers=np.concatenate([one.numbers for one in (nothing, *made)]),
        positions=np.concatenate([one.positions for one in (nothing, *made)]),
        sizes=np.array([len(one.numbers) for one in made]),
        charges=np.array([one.charge for one in made]),
        multiplicities=np.array([one.multiplicity for one in made]),
        geometry="embedded",
        recipe=recipe,
    )
    faults = geometry_faults(molecules)
    faults |= {row: one.fault for row, one in enumerate(made) if one.fault}
    return emptied(molecules, faults), faults


def _embed_chunk(graph_of: Callable[..., Any], recipe: int, jobs: list[Any]) -> list[_Embedded]:
    from rdkit import rdBase

    made = []
    with rdBase.BlockLogs():
        for job in jobs:
            try:
                made.append(_embed(graph_of(*job), recipe))
            except (ValueError, RuntimeError) as error:
                made.append(_Embedded(fault=" ".join(str(error).split())))
    return made


def _embed(mol: Any, recipe: int) -> _Embedded:
    from rdkit.Chem import rdDistGeom

    mol = mol if recipe == 1 else with_open_choices_made(mol)
    atoms = [mol.GetAtomWithIdx(index) for index in range(mol.GetNumAtoms())]
    numbers = np.array([atom.GetAtomicNum() for atom in atoms])
    charge = sum(atom.GetFormalCharge() for atom in atoms)
    unpaired = sum(atom.GetNumRadicalElectrons() for atom in atoms)
    # RDKit does not count the unpaired electrons of every metal.
    unpaired += (numbers.sum() - charge - unpaired) % 2
    fault = "RDKit finds no 3D structure for it; it may be very strained or have impossible "
    fault += "stereocentres"
    for changes in _ATTEMPTS:
        settings = rdDistGeom.ETKDGv3()
        settings.randomSeed = SEED
        settings.timeout = MAX_EMBEDDING_SECONDS // len(_ATTEMPTS)
        for key, value in changes.items():
            setattr(settings, key, value)
        if rdDistGeom.EmbedMolecule(mol, settings) < 0:
            continue
        positions = relaxed_freely(mol) if recipe == 1 else relaxed_flat(mol)
        if recipe == 1 or _keeps_its_bonds(mol, numbers, positions):
            return _Embedded(numbers, positions, charge, unpaired + 1)
        fault = "the force field gives it an impossible geometry; supply its coordinates"
    raise ValueError(fault)


def _keeps_its_bonds(mol: Any, numbers: np.ndarray, positions: np.ndarray) -> bool:
    """Whether bonded atoms are about a bond apart, and all others further."""
    from rdkit import Chem

    stretch = stretches(numbers, positions)
    bonded = Chem.GetAdjacencyMatrix(mol).astype(bool)
    # Neighbours of an atom with five or six bonds stand at right angles or wider.
    crowded = bonded[bonded.sum(axis=1) > 4].astype(float)
    least = np.where(crowded.T @ crowded > 0, 1.3, 1.05)
    return bool(np.where(bonded, (stretch > 0.6) & (stretch < 1.4), stretch > least).all())
