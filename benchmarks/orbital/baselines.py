"""What the orbital model has to beat: a line through xTB's value, and a kernel on what is left."""

import numpy as np
from scipy.linalg import eigh

from krrjax.models.orbital.readout import of_sides
from krrjax.molecules.container import Molecules
from krrjax.molecules.graphs import graph_of_geometry
from krrjax.orbitals.single_point import Orbitals
from krrjax.orbitals.xtb import xtb_records

# A dense eigendecomposition is too slow past this.
MOST_FOR_TANIMOTO = 4000


def xtb_values(molecules: Molecules, orbital: str) -> np.ndarray:
    """In eV; NaN where xTB fails."""
    sides = np.full((len(molecules), 2), np.nan)
    for row, record in xtb_records(molecules, {}):
        found = Orbitals.unpacked(record)
        sides[row] = found.energies[found.filled - 1 : found.filled + 1]
    return of_sides(orbital, sides)


def baselines(training: Molecules, test: Molecules, orbital: str) -> dict[str, np.ndarray]:
    """Each one's predictions for `test`. The kernel's ridge is chosen by leave-one-out."""
    known, labels = xtb_values(training, orbital), training.properties[orbital]
    line = np.polyfit(known, labels, 1)
    found = {"line": np.polyval(line, xtb_values(test, orbital))}
    if len(training) <= MOST_FOR_TANIMOTO:
        own, asked = _fingerprints(training), _fingerprints(test)
        values, vectors = eigh(_tanimoto(own, own), driver="evd")
        projected = vectors.T @ (labels - np.polyval(line, known))
        inverses = 1 / (values[:, None] + np.logspace(-3, 1, 9))
        weights = vectors @ (projected[:, None] * inverses)
        best = abs(weights / (vectors**2 @ inverses)).mean(axis=0).argmin()
        found["tanimoto"] = found["line"] + _tanimoto(asked, own) @ weights[:, best]
    return found


def _fingerprints(molecules: Molecules) -> np.ndarray:
    """Morgan's, of radius 2, with counts. A molecule with no Lewis structure has none set."""
    from rdkit import Chem, rdBase
    from rdkit.Chem import rdFingerprintGenerator

    generator = rdFingerprintGenerator.GetMorganGenerator(2, countSimulation=True, fpSize=4096)
    prints = np.zeros((len(molecules), 4096), np.float32)
    with rdBase.BlockLogs():
        for row, one in zip(prints, molecules, strict=True):
            try:
                mol = Chem.MolFromSmiles(one.smiles[0]) if one.smiles[0] else None
                mol = mol or _graph(one)
            except ValueError:
                continue
            row[:] = generator.GetFingerprintAsNumPy(Chem.RemoveHs(mol))
    return prints


def _graph(one: Molecules) -> object:
    from rdkit import Chem

    from krrjax.molecules.elements import IS_METAL

    # A cation is a fragment of its own, beside a neutral ligand.
    metal = IS_METAL[one.numbers]
    charge = 0 if metal.any() else one.charges[0]
    mol = graph_of_geometry(one.numbers[~metal], one.positions[~metal], charge, "")
    ions = [f"[#{number}]" for number in one.numbers[metal]]
    return Chem.MolFromSmiles(".".join([Chem.MolToSmiles(mol), *ions]))


def _tanimoto(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    shared = (left @ right.T).astype(float)
    return shared / np.maximum(left.sum(axis=1)[:, None] + right.sum(axis=1) - shared, 1)
