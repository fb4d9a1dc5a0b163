"""Geometries from SMILES: RDKit's ETKDG with a fixed seed, relaxed with a force field.

A geometry depends on the canonical SMILES alone, so spelling, atom order, batch and the number
of cores do not change it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from krrjax.molecules.checks import Faults, emptied, geometry_faults
from krrjax.molecules.container import Molecules
from krrjax.molecules.graphs import graph_of_geometry, graph_of_smiles
from krrjax.support.progress import progress

SEED = 2019
MAX_EMBEDDING_SECONDS = 60

_RELAXATION_STEPS = 1000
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


def embed_smiles(smiles: Sequence[str]) -> tuple[Molecules, Faults]:
    """One molecule for each SMILES, named after it. One that fails has no atoms, and a fault."""
    molecules, faults = _embed_all(graph_of_smiles, [(text,) for text in smiles])
    texts = np.array(smiles, dtype=object)
    return replace(molecules, names=texts, smiles=texts.copy()), faults


def reembed(molecules: Molecules) -> tuple[Molecules, Faults]:
    """The same molecules in the same order, with the geometries that their SMILES would get.

    Bonds come from `molecules.smiles` where that fits the atoms and the charge, and from the
    coordinates otherwise. A molecule that fails has no atoms, and a fault.
    """
    unusable = geometry_faults(molecules)
    molecules = emptied(molecules, unusable)
    if molecules.geometry == "embedded":
        return molecules, unusable
    spans = map(slice, molecules.offsets[:-1], molecules.offsets[1:])
    jobs = [
        (molecules.numbers[span], molecules.positions[span], charge, smiles)
        for span, charge, smiles in zip(spans, molecules.charges, molecules.smiles, strict=True)
    ]
    made, faults = _embed_all(graph_of_geometry, jobs)
    stated = molecules.multiplicities
    made = replace(
        made,
        names=molecules.names,
        smiles=molecules.smiles,
        properties=dict(molecules.properties),
        units=dict(molecules.units),
        multiplicities=np.where(np.isnan(stated), made.multiplicities, stated),
    )
    return made, faults | unusable


def _embed_all(graph_of: Callable[..., Any], jobs: list[Any]) -> tuple[Molecules, Faults]:
    from joblib import Parallel, delayed

    # joblib's processes are started afresh, not forked, and need no main guard.
    run = Parallel(n_jobs=-1 if len(jobs) >= _PARALLEL_FROM else 1, return_as="generator")
    chunks = (jobs[start : start + _CHUNK] for start in range(0, len(jobs), _CHUNK))
    made: list[_Embedded] = []
    with progress("Embedding", len(jobs)) as advance:
        for results in run(delayed(_embed_chunk)(graph_of, chunk) for chunk in chunks):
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
    )
    faults = geometry_faults(molecules)
    faults |= {row: one.fault for row, one in enumerate(made) if one.fault}
    return emptied(molecules, faults), faults


def _embed_chunk(graph_of: Callable[..., Any], jobs: list[Any]) -> list[_Embedded]:
    from rdkit import rdBase

    made = []
    with rdBase.BlockLogs():
        for job in jobs:
            try:
                made.append(_embed(graph_of(*job)))
            except (ValueError, RuntimeError) as error:
                made.append(_Embedded(fault=" ".join(str(error).split())))
    return made


def _embed(mol: Any) -> _Embedded:
    from rdkit.Chem import rdDistGeom, rdForceFieldHelpers

    for changes in _ATTEMPTS:
        settings = rdDistGeom.ETKDGv3()
        settings.randomSeed = SEED
        settings.timeout = MAX_EMBEDDING_SECONDS // len(_ATTEMPTS)
        for key, value in changes.items():
            setattr(settings, key, value)
        if rdDistGeom.EmbedMolecule(mol, settings) >= 0:
            break
    else:
        raise ValueError(
            "RDKit finds no 3D structure for it; it may be very strained or have impossible "
            "stereocentres"
        )
    atoms = [mol.GetAtomWithIdx(index) for index in range(mol.GetNumAtoms())]
    numbers = np.array([atom.GetAtomicNum() for atom in atoms])
    charge = sum(atom.GetFormalCharge() for atom in atoms)
    unpaired = sum(atom.GetNumRadicalElectrons() for atom in atoms)
    # RDKit does not count the unpaired electrons of every metal.
    unpaired += (numbers.sum() - charge - unpaired) % 2
    if rdForceFieldHelpers.MMFFHasAllMoleculeParams(mol):
        rdForceFieldHelpers.MMFFOptimizeMolecule(mol, maxIters=_RELAXATION_STEPS)
    elif rdForceFieldHelpers.UFFHasAllMoleculeParams(mol):
        rdForceFieldHelpers.UFFOptimizeMolecule(mol, maxIters=_RELAXATION_STEPS)
    else:
        raise ValueError("neither MMFF94 nor UFF has parameters for all its atoms")
    return _Embedded(numbers, mol.GetConformer().GetPositions(), charge, unpaired + 1)
