"""Compute B3LYP/6-31G(d) orbital energies with PySCF, on one core.

    pip install pyscf && nice python -m benchmarks ready.label --count 1725

Each result is kept in benchmarks/output/ready/ at once, so a run resumes. At the end, all are
written to labels.extxyz.gz beside this file. PySCF's own OpenBLAS may not know a recent processor:
OPENBLAS_CORETYPE=Haswell then saves a quarter of the time.
"""

import argparse
import gzip
import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.harness import OUTPUT
from benchmarks.ready.library import library
from krrjax.molecules.container import Molecules
from krrjax.molecules.elements import EV_PER_HARTREE, NUMBERS, SYMBOLS
from krrjax.molecules.embedding import embed_smiles
from krrjax.molecules.writing import write_xyz
from krrjax.orbitals.relaxation import relaxed

LABELS = Path(__file__).with_name("labels.extxyz.gz")
JOURNAL = OUTPUT / "ready" / "labels.jsonl"
# Steps of xTB from the force field's geometry. A mixture teaches how the levels follow the atoms.
_STEPS = (0, 4, 4, 20, 20)
_LEAST_GAP_EV = 0.5


def frontier(numbers: np.ndarray, positions: np.ndarray, charge: int) -> list[float]:
    """HOMO and LUMO in eV, with density fitting and a coarse grid."""
    from pyscf import dft, gto

    symbols = [SYMBOLS[number] for number in numbers]
    heavy = {it: "def2-svp" for it in symbols if NUMBERS[it] > NUMBERS["Kr"]}
    mol = gto.M(
        atom=list(zip(symbols, positions.tolist(), strict=True)),
        basis={"default": "6-31g*", **heavy},
        ecp=heavy,
        charge=charge,
        cart=True,
        verbose=0,
    )
    method = dft.RKS(mol, xc="b3lyp").density_fit("weigend")
    method.grids.atom_grid = (35, 110)
    method.conv_tol, method.conv_tol_grad, method.conv_check = 1e-5, 1e-3, False
    method.chkfile, method.max_cycle = None, 30
    method.kernel()
    homo, lumo = method.mo_energy[mol.nelectron // 2 - 1 :][:2] * EV_PER_HARTREE
    if not method.converged or lumo - homo < _LEAST_GAP_EV:
        raise ValueError("B3LYP does not converge to a closed shell")
    return [round(homo, 4), round(lumo, 4)]


def labelled(smiles: str) -> dict[str, Any]:
    """A line of the journal. It has a `fault` if there is no label."""
    molecule, faults = embed_smiles([smiles])
    try:
        if faults:
            raise ValueError(faults[0])
        numbers, charge = molecule.numbers, int(molecule.charges[0])
        steps = _STEPS[zlib.crc32(smiles.encode()) % len(_STEPS)]
        record = relaxed(numbers, molecule.positions, charge, steps)
        positions = np.frombuffer(record).reshape(-1, 3).round(4)
        energies = frontier(numbers, positions, charge)
    except (ValueError, np.linalg.LinAlgError) as error:
        return {"smiles": smiles, "fault": str(error)}
    geometry = {"numbers": numbers.tolist(), "positions": positions.tolist(), "steps": steps}
    return {"smiles": smiles, "charge": charge, "energies": energies, **geometry}


def write_labels(lines: list[dict[str, Any]]) -> None:
    def column(key: str) -> np.ndarray:
        return np.array([line[key] for line in lines])

    homo, lumo = column("energies").T
    molecules = Molecules(
        numbers=np.concatenate([line["numbers"] for line in lines]),
        positions=np.concatenate([line["positions"] for line in lines]),
        sizes=np.array([len(line["numbers"]) for line in lines]),
        properties={"homo": homo, "lumo": lumo, "xtb_steps": column("steps")},
        units={"homo": "eV", "lumo": "eV"},
        charges=column("charge"),
        smiles=column("smiles"),
    )
    write_xyz(plain := JOURNAL.with_suffix(".extxyz"), molecules)
    LABELS.write_bytes(gzip.compress(plain.read_bytes(), mtime=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=1725, help="of labels in all")
    count = parser.parse_args().count
    JOURNAL.parent.mkdir(parents=True, exist_ok=True)
    JOURNAL.touch()
    # A line with no end was cut short by a kill.
    whole = JOURNAL.read_text().rpartition("\n")[0].splitlines()
    JOURNAL.write_text("".join(f"{line}\n" for line in whole))
    lines = [json.loads(line) for line in whole]
    tried = {line["smiles"] for line in lines}
    good = [line for line in lines if "fault" not in line]
    waiting = (smiles for smiles in library() if smiles not in tried)
    import pyscf.dft  # noqa: F401  These load their OpenMP, so that it can be limited.
    import tblite.interface  # noqa: F401

    with threadpool_limits(1), JOURNAL.open("a") as journal:
        while len(good) < count:
            line = labelled(next(waiting))
            print(json.dumps(line), file=journal, flush=True)
            good += [line] * ("fault" not in line)
    write_labels(good)


if __name__ == "__main__":
    main()
