"""Small molecules that teach the ready model what the public sets lack: a seeded list of SMILES.

Each is a core with up to two substituents. Cores are mostly conjugated, and both lists lean to
B, Si, P, As, Se, Br, Te and I, and to ions.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

# X is O, S, Se or Te; Y is N, P or As; Z is C or Si.
RINGS = """
    c1ccccc1 c1ccccc1 c1cc{y}cc1 c1cncnc1 c1cnccn1 c1cc{x}c1 c1cc{x}c1 c1cc{x}c1 c1c{x}cn1 c1cn{x}c1
    c1n{x}nc1 c1nnc{x}1 c1cc[nH]c1 c1c[nH]cn1 c1cn[nH]c1 C1=CC=C{Y}1 C1=CC=C{Z}1 B1C=CC=C1
    c1cc2{x}ccc2{x}1 c1ccc2n{x}nc2c1 c1ccc2{x}ccc2c1 c1{x}cc2c{x}cc12 c1ccc2ccccc2c1
    O=C1C=CC(=O)C=C1 O=C1C=CC(=O){Y}1 O=C1C=CC(=O){X}1 {X}=C1C=C{X}C=C1 C=C1{X}C=C{X}1 C=C1C=CC=C1
    B1OC=CO1 B1NC=CN1 B1NC=CC=C1 B1NBNBN1 B1OCCO1 C1={Y}C=C{X}1 C1=C{X}C=C{X}1 C1=C{Y}C=C{X}1
    C1=C{Z}C=C{Z}1 C1=C{Z}C=C{X}1 C1=C{X}{X}C1 O={Y5}1C=CC=C1 O=S1(=O)C=CC=C1 O=[Se]1C=CC=C1
    C1CC{X}C1 C1CC{Y}C1 C1CC{Z}C1 C1C{X}1 C1C{Y}C1 C1C{X}CC{Z}1 {X}=C1NC=CN1 {X}=C1NC(=O)C{X}1
    F[B-]1(F)NC=CC=[NH+]1 F[B-]1(F)OC=CC=[O+]1 c1cc{x}c1-c1cc{x}c1 c1ccc2[nH]ccc2c1 c1c[nH]pc1
    c1cpc{x}1 c1cnc2{x}ccn12 O=C1OC=CC=C1 C1=CC2=CC=C{Z}2=C1 c1nnn[nH]1 C1=CB{X}C1
"""
CHAINS = """
    C C CC C=C C=C C#C C=CC=C C=CC=C C=CC#C C=CC=O C=CC=N C=CC=CC=C C={X} NC={X} NC(N)={X} C=C{X}C=C
    C=C{Y}C=C C=C{Z}C=C C=CBC=C C{X}{X}C C{Y}C C{Z}C C{X}C CBC {Z}{Z} {Y}{Y} C={Y} C=NN=C C=C=C
    C{Z}O{Z}C O={Y5}(O)O {X}={Y5}C C=CN=O C=P(C)(C)C C[Te](Cl)Cl CS(F)(F)(F)(F)F CP(F)(F)(F)F
    C=CI(Cl)Cl C=CI=O
"""
CATIONS = """
    c1cc[nH+]cc1 C[n+]1ccccc1 Cn1cc[n+](C)c1 c1cc[{x0}+]cc1 C[n+]1cc{x}c1 c1c[{x0}+]c{x}1 C[NH3+]
    C[{Y0}+](C)(C)C C=C[{Y0}+](C)(C)C C[{X0}+](C)C C=C[{X0}+](C)C NC(N)=[NH2+] NC=CC=[NH2+]
    NC=CC=CC=[NH2+] C1=CC=C[CH+]C=C1 C=C[CH2+] C=C[I+]C=C c1ccccc1[N+]#N [NH3+]c1cc{x}c1 C=[N+](C)C
    c1c[nH+]c[nH]1 C[C+](C)C [CH2+]c1cc{x}c1 C1CC[NH2+]C1
"""
ANIONS = """
    [{X0}-]c1ccccc1 [{X0}-]c1cc{x}c1 C[{X0}-] C=C[{X0}-] CC(=O)[O-] C=CC(=O)[O-] [O-]C(=O)c1cc{x}c1
    CS(=O)(=O)[O-] C=CS(=O)(=O)[O-] C{Y5}(=O)(O)[O-] C[B-](F)(F)F C=C[B-](F)(F)F C[B-](C)(C)C
    c1cc[cH-]c1 c1cc[n-]c1 c1c[n-]cn1 c1nnn[n-]1 O=CC=C[O-] O=CC=CC=C[O-] N#C[CH-]C#N O=C[N-]C=O
    CC(={X})[{X0}-] C[Se](=O)[O-] c1cc[p-]c1 C[Si](C)(C)[O-] [O-]c1ccncc1
"""
COMMON = "C C N O OC F Cl C#N C=O C=C C#C N(C)C [N+](=O)[O-] C(=O)O C(N)=O S SC C(F)(F)F"
RARE = """
    Br Br Br Br I I I I I B B(O)O B(C)C B(F)F [SiH3] [SiH3] [Si](C)(C)C [SiH2]Cl [Si](F)(F)F O[SiH3]
    P P(C)C P(=O)(O)O [PH2]=O P(Cl)Cl [AsH2] [AsH2] [As](C)C [As](=O)(O)O [As](Cl)Cl [As]=O [SeH]
    [Se]C [Se]C#N [TeH] [Te]C [Te]C#N S(C)(=O)=O S(C)=O N=C=S
"""
_CHOICES = {
    "x": "o s [se] [se] [te] [te]",
    "X": "O S [Se] [Se] [Te] [Te]",
    "x0": "o s se te",
    "X0": "O S Se Te",
    "y": "n n p [as]",
    "Y": "N P P [AsH] [AsH]",
    "Y0": "N P As",
    "Y5": "P P [AsH]",
    "Z": "C [SiH2] [SiH2] [SiH2]",
}
_SHARES = {RINGS: 0.58, CHAINS: 0.2, CATIONS: 0.11, ANIONS: 0.11}
# The time of a calculation grows as the cube of this count, in which an atom past Ne is 1.5.
_LARGEST = 11


def library(seed: int = 0) -> Iterator[str]:
    """Canonical SMILES, each once, in an order that depends on the seed alone."""
    from rdkit import Chem, rdBase

    random, seen = np.random.default_rng(seed), set()

    def one_of(words: str) -> str:
        return str(random.choice(words.split()))

    while True:
        kind = list(_SHARES)[random.choice(len(_SHARES), p=list(_SHARES.values()))]
        core = one_of(kind).format(**{key: one_of(words) for key, words in _CHOICES.items()})
        with rdBase.BlockLogs():
            mol = Chem.MolFromSmiles(core)
            for _ in range(random.choice(3, p=[0.25, 0.5, 0.25])):
                group = one_of(RARE if random.random() < 0.55 else COMMON)
                mol = mol and _substituted(mol, Chem.MolFromSmiles(group), random)
        if mol is None or (smiles := Chem.MolToSmiles(mol)) in seen:
            continue
        size = sum(1 + (atom.GetAtomicNum() > 10) / 2 for atom in mol.GetAtoms())
        if size <= _LARGEST and not any(atom.GetNumRadicalElectrons() for atom in mol.GetAtoms()):
            seen.add(smiles)
            yield smiles


def _substituted(mol: Any, group: Any, random: np.random.Generator) -> Any:
    """With the group's first atom in place of one hydrogen, or None if that makes no molecule."""
    from rdkit import Chem

    ordinary = group.GetAtomWithIdx(0).GetAtomicNum() == 6
    sites = [
        atom.GetIdx()
        for atom in mol.GetAtoms()
        if atom.GetTotalNumHs() and (ordinary or atom.GetSymbol() in ("C", "B", "Si"))
    ]
    if not sites:
        return mol
    joined, ends = (
        Chem.RWMol(Chem.CombineMols(mol, group)),
        (random.choice(sites), mol.GetNumAtoms()),
    )
    joined.AddBond(*map(int, ends), Chem.BondType.SINGLE)
    # The list has each group as it is once attached, so only the core gives up a hydrogen.
    site = joined.GetAtomWithIdx(int(ends[0]))
    site.SetNumExplicitHs(max(site.GetNumExplicitHs() - 1, 0))
    joined.GetAtomWithIdx(int(ends[1])).SetNumRadicalElectrons(0)
    joined.UpdatePropertyCache(strict=False)
    return Chem.MolFromSmiles(Chem.MolToSmiles(joined))
