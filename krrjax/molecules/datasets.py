"""QM9 (Ramakrishnan, Dral, Rupp and von Lilienfeld 2014, CC0), with B3LYP energies in eV."""

import contextlib
import zipfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from krrjax.molecules.container import Molecules
from krrjax.molecules.elements import EV_PER_HARTREE, NUMBERS
from krrjax.support.files import PathLike, cache_folder, replacing
from krrjax.support.progress import progress

SAMPLE_FILE = Path(__file__).parent / "data" / "qm9_sample.npz"
SAMPLE_SIZE = 6000
SAMPLE_TEST = 1000
SAMPLE_SEED = 0

_LABELS = {"homo": "HOMO_au", "lumo": "LUMO_au", "gap": "HOMO_LUMO_gap_au"}
# Whole multiples of 1e-7 Å fit in 32 bits, and lose far less than DFT converges to.
_STEPS_PER_ANGSTROM = 1e7


def qm9() -> Molecules:
    """All 130,831 consistent molecules in the order of their QM9 index.

    Needs the extra `qm9` the first time, and reads a compact cached copy after that.
    The properties are `homo`, `lumo` and `gap` in eV, and `index`.
    """
    cached = cache_folder() / "qm9.npz"
    with contextlib.suppress(OSError, EOFError, ValueError, zipfile.BadZipFile):
        return load_compact(cached)
    arrays = _parse_qm9pack()
    # A cache that cannot be written costs time, and nothing else.
    with contextlib.suppress(OSError):
        cached.parent.mkdir(parents=True, exist_ok=True)
        _save(cached, arrays)
    return _unpack(arrays)


def qm9_sample() -> Molecules:
    """6,000 QM9 molecules in seeded random order, shipped in the package."""
    return load_compact(SAMPLE_FILE)


def draw_sample(molecules: Molecules) -> Molecules:
    """The draw from `qm9()` that `qm9_sample()` holds: the two ends of one shuffle.

    The package's defaults were chosen on the start of that shuffle, so the sample's last
    `SAMPLE_TEST` molecules are a fair test of them.
    """
    order = np.random.default_rng(SAMPLE_SEED).permutation(len(molecules))
    return molecules[np.concatenate([order[: SAMPLE_SIZE - SAMPLE_TEST], order[-SAMPLE_TEST:]])]


def save_compact(path: PathLike, molecules: Molecules) -> None:
    """Write QM9 molecules in a form that `load_compact` reads with NumPy alone."""
    _save(path, _pack(molecules))


def load_compact(path: PathLike) -> Molecules:
    """Read a file that `save_compact` wrote."""
    with np.load(path, allow_pickle=False) as archive:
        return _unpack(dict(archive))


def _save(path: PathLike, arrays: dict[str, np.ndarray]) -> None:
    with replacing(path) as scratch, scratch.open("wb") as stream:
        np.savez_compressed(stream, allow_pickle=False, **arrays)


def _pack(molecules: Molecules) -> dict[str, np.ndarray]:
    return {
        "numbers": molecules.numbers.astype(np.uint8),
        "steps": (molecules.positions * _STEPS_PER_ANGSTROM).round().astype(np.int32),
        "sizes": molecules.sizes.astype(np.uint8),
        "smiles": molecules.smiles.astype(bytes),
        **{name: molecules.properties[name] for name in (*_LABELS, "index")},
    }


def _unpack(arrays: dict[str, np.ndarray]) -> Molecules:
    return Molecules(
        numbers=arrays["numbers"],
        positions=arrays["steps"] / _STEPS_PER_ANGSTROM,
        sizes=arrays["sizes"],
        names=np.array([f"gdb_{index}" for index in arrays["index"].tolist()], dtype=object),
        properties={name: arrays[name] for name in (*_LABELS, "index")},
        units=dict.fromkeys(_LABELS, "eV"),
        charges=np.zeros(len(arrays["sizes"])),
        smiles=arrays["smiles"].astype(str),
    )


def _parse_qm9pack() -> dict[str, np.ndarray]:
    import pandas as pd

    package = find_spec("qm9pack")
    if package is None or package.origin is None:
        raise ImportError('The whole of QM9 needs the extra qm9: pip install ".[qm9]"')
    columns = ["Index", "SMILES", "N_atoms", "Elements", "XYZ_Ang", *_LABELS.values()]
    parts = []
    with progress("Reading QM9", 3) as advance:
        for path in sorted(Path(package.origin).parent.glob("data/qm9_part*.csv")):
            parts.append(pd.read_csv(path, usecols=columns))
            advance(1)
    table = pd.concat(parts).sort_values("Index")
    brackets = str.maketrans("", "", "[]' ")
    symbols = ",".join(table["Elements"]).translate(brackets).split(",")
    coordinates = ",".join(table["XYZ_Ang"]).translate(brackets)
    labels = {name: table[key].to_numpy() * EV_PER_HARTREE for name, key in _LABELS.items()}
    return _pack(
        Molecules(
            numbers=np.array([NUMBERS[symbol] for symbol in symbols]),
            positions=np.fromstring(coordinates, sep=",").reshape(-1, 3),
            sizes=table["N_atoms"].to_numpy(),
            properties={**labels, "index": table["Index"].to_numpy()},
            smiles=table["SMILES"].to_numpy(),
        )
    )
