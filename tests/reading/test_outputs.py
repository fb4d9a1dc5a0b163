import re
import shutil

import numpy as np
import pytest

from krrjax import read
from krrjax.molecules.checks import electronic_states
from krrjax.molecules.formats import folders
from krrjax.molecules.formats.job import level_name
from krrjax.molecules.labels import level_of_theory
from krrjax.molecules.reading import read_batches

WATER = "3\n\nO 0 0 0.119\nH 0 0.763 -0.477\nH 0 -0.763 -0.477\n"
ORCA_RADICAL = """                                 * O   R   C   A *
Your calculation utilizes the basis: def2-SVP
|  1> ! UKS wB97X-D3 def2-SVP CPCM(Water)  # not B3LYP
CARTESIAN COORDINATES (ANGSTROEM)
---------------------------------
  O      0.000000    0.000000    0.000000
  H      0.000000    0.000000    0.970000

 Total Charge           Charge          ....    0
 Multiplicity           Mult            ....    2
               *           SCF CONVERGED AFTER  10 CYCLES          *
ORBITAL ENERGIES
----------------
                 SPIN UP ORBITALS
  NO   OCC          E(Eh)            E(eV)
   0   1.0000      -0.400000       -10.8846
   1   0.0000       0.100000         2.7211
*Only the first 10 virtual orbitals were printed.

                 SPIN DOWN ORBITALS
  NO   OCC          E(Eh)            E(eV)
   0   1.0000      -0.300000        -8.1634
   1   0.0000      -0.100000        -2.7211

                    * MULLIKEN POPULATION ANALYSIS *
   0   1.0000       0.900000        24.4902
                             ****ORCA TERMINATED NORMALLY****
"""
CHECKPOINT = """A radical beside a ghost atom
SP        UPBE1PBE                                                    6-31G*
Charge                                     I                0
Multiplicity                               I                2
Number of alpha electrons                  I                2
Number of beta electrons                   I                1
Atomic numbers                             I   N=           3
           8           1           8
Nuclear charges                            R   N=           3
  8.00000000E+00  1.00000000E+00  0.00000000E+00
Current cartesian coordinates              R   N=           9
  0.00000000E+00  0.00000000E+00  0.00000000E+00  0.00000000E+00  0.00000000E+00
  1.83300000E+00  5.00000000E+00  0.00000000E+00  0.00000000E+00
External E-field                           R   N=           1
  0.00000000E+00
Alpha Orbital Energies                     R   N=           3
 -5.00000000E-01 -4.00000000E-01  1.00000000E-01
Beta Orbital Energies                      R   N=           3
 -3.00000000E-01 -1.00000000E-01  2.00000000E-01
"""


@pytest.fixture
def outputs(outside_data):
    return outside_data / "outputs"


def frontier(molecules):
    return [molecules.properties[key][0] for key in ("homo", "lumo", "gap")]


@pytest.mark.parametrize(
    ("name", "atoms", "homo", "lumo", "state", "level"),
    [
        ("gaussian16_opt.out", 20, -4.166, 1.018, [0, 1], "B3LYP/STO-3G"),
        ("gaussian09_methanol.log", 6, -7.864, 1.370, [0, 1], "PBE0/CC-PVTZ in chloroform"),
        ("psi4.out", 20, -4.164, 1.021, [0, 1], "B3LYP/STO-3G"),
        ("orca6_opt.out", 20, -4.066, 1.116, [0, 1], "B3LYP/STO-3G"),
        ("nwchem_cation.out", 20, -10.060, -8.176, [1, 2], "B3LYP/STO-3G"),
    ],
)
def test_real_outputs(outputs, name, atoms, homo, lumo, state, level):
    molecules = read(outputs / name)
    assert (molecules.names.tolist(), molecules.sizes.tolist()) == ([name[:-4]], [atoms])
    assert frontier(molecules) == pytest.approx([homo, lumo, lumo - homo], abs=1e-3)
    assert molecules.units == {"homo": "eV", "lumo": "eV", "gap": "eV"}
    assert (electronic_states(molecules)[0].tolist(), level_of_theory(molecules)) == (state, level)


def test_the_geometry_is_the_last(outputs):
    from ase.io import read as ase_read

    gaussian, xtb = outputs / "gaussian16_opt.out", outputs / "xtbopt.log"
    steps = ase_read(gaussian, ":", "gaussian-out")
    found = read(gaussian).to_ase()[0].get_all_distances()
    np.testing.assert_allclose(found, steps[-1].get_all_distances(), atol=1e-4)
    assert abs(found - steps[0].get_all_distances()).max() > 0.01
    assert read(outputs / "orca6_opt.out").positions[0].tolist() == [-1.417709, 0.228462, 0]
    molecules = read(xtb)
    np.testing.assert_allclose(molecules.positions, ase_read(xtb, -1, "xyz").positions)
    assert "homo" not in molecules.properties


def test_a_failed_job_is_refused(outputs):
    with pytest.raises(ValueError, match=r"gaussian09_failed.*the job did not finish"):
        read(outputs / "gaussian09_failed.log")


@pytest.mark.parametrize(
    "name",
    [
        "gaussian16_opt.out",
        "gaussian09_methanol.log",
        "psi4.out",
        "orca6_opt.out",
        "nwchem_cation.out",
    ],
)
@pytest.mark.parametrize("share", [0.3, 0.9])
def test_a_job_cut_short_is_refused(outputs, saved, name, share):
    """The methanol is cut in its second step, after the first has ended normally."""
    text = (outputs / name).read_text()
    with pytest.raises(ValueError, match=r"did not finish|cut short"):
        read(saved(name, text[: int(share * len(text))]))


@pytest.mark.parametrize(
    ("name", "old", "new", "reason"),
    [
        ("orca6_opt.out", "THE OPTIMIZATION HAS CONVERGED", "", "optimisation did not converge"),
        ("orca6_opt.out", "SCF CONVERGED AFTER   3", "SCF NOT CONVERGED", "SCF did not converge"),
        ("gaussian16_opt.out", " Normal termination", " Number of steps exceeded", "optimisation"),
        ("gaussian16_opt.out", " SCF Done:", " Convergence criterion not met.\n SCF Done:", "SCF"),
    ],
)
def test_a_job_that_did_not_converge_is_refused(outputs, saved, name, old, new, reason):
    with pytest.raises(ValueError, match=reason):
        read(saved(name, (outputs / name).read_text().replace(old, new)))


@pytest.mark.parametrize("end", ["\n", " \n"])
def test_both_spins_of_orca(resaved, end):
    molecules = read(resaved("radical.out", ORCA_RADICAL.replace("\n", end)))
    assert frontier(molecules) == pytest.approx([-8.1634, -2.7211, 5.4423], abs=1e-4)
    assert level_of_theory(molecules) == "WB97X-D3/DEF2-SVP in water"


def test_a_formatted_checkpoint(resaved, saved):
    molecules = read(resaved("radical.fchk", CHECKPOINT))
    assert molecules.positions[:, 2] == pytest.approx([0, 0.97], abs=1e-3)
    assert frontier(molecules) == pytest.approx([-8.1634, -2.7211, 5.4423], abs=1e-4)
    assert level_of_theory(molecules) == "PBE0/6-31G(D)"
    with pytest.raises(ValueError, match=r"Beta Orbital Energies.*cut short"):
        read(saved("cut.fchk", CHECKPOINT[:-17]))


def test_the_infinite_rotational_constant_of_a_linear_molecule(outputs, saved):
    text = (outputs / "gaussian09_methanol.log").read_text()
    text = re.sub(r"(\(GHZ\):) +\S+", r"\1 ************", text)
    assert frontier(read(saved("a.log", text)))[0] == pytest.approx(-7.864, abs=1e-3)


def test_nwchem_takes_the_name_of_its_orbital_basis(outputs, saved):
    text = (outputs / "nwchem_cation.out").read_text().replace("   sto-3g", "Ahlrichs pVDZ")
    fitting = (
        ' Summary of "cd basis" -> "cd basis" (spherical)\n -\n Tag\n -\n C  Fit  1  1  1s\n\n'
    )
    assert level_of_theory(read(saved("a.out", text + fitting))) == "B3LYP/AHLRICHS PVDZ"


def test_levels_of_theory(saved):
    assert level_name("pbe1pbe", "6-31G*", "") == level_name("PBE0", "6-31g(d)", "")
    saved("jobs/a.out", ORCA_RADICAL)
    folder = saved("jobs/b.out", ORCA_RADICAL.replace("def2-SVP", "Def2SVP")).parent
    assert level_of_theory(read(folder)) == "WB97X-D3/DEF2-SVP in water"
    saved("jobs/c.out", ORCA_RADICAL.replace("wB97X-D3", "PBE"))
    with pytest.raises(ValueError, match=r"2 at WB97X.*1 at PBE/.*molecule 3 \(c\).*--mix-levels"):
        level_of_theory(read(folder))


def test_a_folder_of_xtb_gives_its_result_alone(data):
    molecules = read(data / "xtb-job")
    assert len(molecules) == 1 and molecules.positions[0, 0] == -0.37109


@pytest.mark.parametrize("packing", [None, "zip", "gztar"])
def test_each_job_is_one_molecule(saved, packing):
    start = "2\n\nO 0 0 0\nH 0 0 1.05\n"
    files = {
        "flat/a.out": ORCA_RADICAL,
        "flat/a.xyz": start,
        "flat/a_trj.xyz": start * 3,
        "flat/b.out": ORCA_RADICAL.replace("TERMINATED NORMALLY", ""),
        "flat/b.gjf": "an input",
        "flat/slurm-12.out": "starting\n",
        "own/orca.out": ORCA_RADICAL,
        "own/guess.xyz": start,
        "own/water.xyz": WATER,
        "xtb/start.xyz": start,
        "xtb/xtbopt.log": start * 3,
        "xtb/xtbopt.xyz": start.replace("1.05", "0.97"),
    }
    for name, text in files.items():
        folder = saved(f"jobs/{name}", text).parents[1]
    path = shutil.make_archive(folder, packing, folder.parent, "jobs") if packing else folder
    ((molecules, faults),) = read_batches(path)
    assert sorted(molecules.names) == ["flat/a", "flat/b", "own/orca", "own/water", "xtb"]
    assert molecules.names[list(faults)].tolist() == ["flat/b"]
    assert molecules[molecules.sizes == 2].positions[1::2, 2].tolist() == [0.97] * 3
    assert len(read(folder / "flat/a_trj.xyz")) == 3


def test_one_computed_conformer_hides_no_others(saved):
    for number in range(6):
        saved(f"set/m{number}.xyz", "2\n\nO 0 0 0\nH 0 0 1.05\n")
    assert len(read(saved("set/m0.out", ORCA_RADICAL).parent)) == 6


def test_many_outputs_are_parsed_on_all_cores_in_order(saved, monkeypatch):
    monkeypatch.setattr(folders, "_PARALLEL_FROM", 2)
    monkeypatch.setattr(folders, "_BYTES_AT_ONCE", 5000)
    for number in range(12):
        path = saved(f"jobs/m{number}.out", ORCA_RADICAL.replace("0.970000", f"0.97{number:02}00"))
    molecules = read(path.parent)
    assert molecules.names.tolist() == [f"m{number}" for number in range(12)]
    assert molecules.positions[1::2, 2] == pytest.approx(0.97 + 1e-4 * np.arange(12))
