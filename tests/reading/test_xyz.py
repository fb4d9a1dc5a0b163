import tracemalloc

import ase.io
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from krrjax import Molecules, read
from krrjax.molecules.checks import electronic_states
from krrjax.molecules.labels import label_values, property_name
from krrjax.molecules.reading import read_batches
from krrjax.molecules.writing import write_xyz, xyz_writer

ATOMS = "O 0 0 0.119\nH 0 0.763 -0.477\nH 0 -0.763 -0.477\n"


def water(comment=""):
    return f"3\n{comment}\n{ATOMS}"


def test_a_blank_line_between_frames(inputs, resaved):
    molecules = read(resaved("a.XYZ", (inputs / "blank-line-between-frames.xyz").read_text()))
    assert molecules.properties["homo"].tolist() == [-7.97, -6.99]
    assert molecules.numbers.tolist() == [8, 1, 1, 7, 1, 1, 1]
    assert molecules.names.tolist() == ["a_1", "a_2"]
    assert molecules.units == {}


def test_energy_is_a_property(inputs):
    molecules = read(inputs / "energy-key.xyz", unit="hartree")
    assert molecules.properties["energy"].tolist() == [-2079.2, -1538.1]
    assert molecules.properties["homo"].tolist() == [-7.97, -6.99]
    assert molecules.units["homo"] == "hartree"


def test_atomic_numbers_and_exponents(inputs):
    molecules = read(inputs / "numbers-and-exponents.xyz")
    assert molecules.numbers.tolist() == [8, 1, 1]
    expected = [[0, 0, 0.119], [0, 0.763, -0.477], [2.1997e-6, -0.763, -0.477]]
    assert molecules.positions.tolist() == expected


def test_faulty_inputs_are_named(inputs):
    with pytest.raises(ValueError, match=r"cut-short\.xyz, frame 2, line 9: .*2 of the 4 atoms"):
        read(inputs / "cut-short.xyz")
    with pytest.raises(ValueError, match=r"molecule 1 \(atoms-coincide\): atoms 2 and 3 coincide"):
        read(inputs / "atoms-coincide.xyz")


def test_a_missing_label_is_an_error_only_when_it_is_needed(inputs):
    molecules = read(inputs / "label-missing.xyz")
    assert property_name(molecules, " HOMO") == "homo"
    assert label_values(molecules[0], "HOMO").tolist() == [-7.97]
    with pytest.raises(ValueError, match=r"molecule 2 \(label-missing_2\): its homo is missing"):
        label_values(molecules, "homo")
    with pytest.raises(ValueError, match=r"no property 'hmo'. It has: homo, lumo. Did you mean"):
        label_values(molecules, "hmo")


@pytest.mark.parametrize(("text", "said"), [("nan", "missing"), ("inf", "'inf'"), ("x", "'x'")])
def test_labels_that_are_no_numbers(saved, text, said):
    molecules = read(saved("a.xyz", water("homo=-1") + water(f"homo={text}")))
    with pytest.raises(ValueError, match=f"molecule 2 .*homo is {said}"):
        label_values(molecules, "homo")


FAULTY = {
    "line 7: .*periodic": water('Lattice="9 0 0 0 9 0 0 0 9"'),
    "NaN or infinite": water().replace("0.119", "nan"),
    "line 8: .*'Q' is no chemical element": water().replace("O", "Q"),
    "line 8: .*not an element and x, y, z": water().replace(" 0.119", ""),
    "line 10: .*3 of the 4 atoms": "4" + water()[1:],
    "line 10: .*follows the 2 atoms": "2" + water()[1:],
    "999,999,999,999 atoms": "999999999999" + water()[1:],
    "1,500 atoms": "1500\n\n" + "H 0 0 0\n" * 1500,
    "0 atoms": "0\n\n",
    "charge is '0.5'": water("charge=0.5"),
    "10 electrons cannot have multiplicity 2": water("multiplicity=2"),
    "homo is given twice": water("homo=1 homo=2"),
}


@pytest.mark.parametrize("message", FAULTY)
def test_a_faulty_frame_raises_or_keeps_its_place(saved, message):
    path = saved("a.xyz", water("homo=1") + FAULTY[message] + water("homo=3"))
    with pytest.raises(ValueError, match=f"a.xyz, frame 2, .*{message}"):
        read(path)
    (first, faults), (second, none) = read_batches(path, batch_size=2)
    assert first.sizes.tolist() == [3, 0] and first.names.tolist() == ["a_1", "a_2"]
    assert list(faults) == [1] and "frame 2" in faults[1]
    assert second.properties["homo"].tolist() == [3] and not none


@pytest.mark.parametrize("suffix", ["xyz", "sdf", "csv", "smi", "json", "pdb", "in"])
def test_an_empty_file(saved, suffix):
    with pytest.raises(ValueError, match=f"a.{suffix} is empty"):
        read(saved(f"a.{suffix}", ""))


@pytest.mark.parametrize(
    "comment",
    [
        "homo = -7.97, lumo = 2",
        'note= homo="-7.97"; lumo=2 extra',
        "homo=-7,97 lumo=2D0",
        'Lattice="9 0 0 0 9 0 0 0 9" pbc="F F F" homo=−7.97 smiles=[OH2] lumo=2',
    ],
)
def test_comments_as_people_type_them(saved, comment):
    properties = read(saved("a.xyz", water(comment))).properties
    assert (properties["homo"][0], properties["lumo"][0]) == (-7.97, 2)


def test_names(saved):
    text = water("first") + water("made by a program") + water("Name=007") + water("-76.4")
    assert read(saved("a.xyz", text)).names.tolist() == ["first", "a_2", "007", "a_4"]


@pytest.mark.parametrize(
    ("comment", "given", "state"),
    [
        ("", None, [0, 1]),
        ("", 1, [1, 2]),
        ("Charge=-1", None, [-1, 2]),
        ("charge=0 mult=3", 0, [0, 3]),
        ("spin=3", None, [0, 3]),
        ("spin=2", None, [0, 3]),
        ("charge=1 spin=0.5", None, [1, 2]),
    ],
)
def test_charge_and_spin(saved, comment, given, state):
    molecules = read(saved("a.xyz", water(comment)), charge=given)
    assert electronic_states(molecules).tolist() == [state]
    assert np.isnan(molecules.charges[0]) == (given is None and "harge" not in comment)
    assert not molecules.properties


def test_a_charge_that_contradicts_the_file(saved):
    with pytest.raises(ValueError, match=r"states charge -1, but the charge given .* is 0"):
        read(saved("a.xyz", water("charge=-1")), charge=0)


def test_what_ase_writes(tmp_path, sample):
    frames = sample[:30].to_ase()
    frames[0].info.update(smiles="F/C=C\\F", note='say "a b"')
    del frames[1].info["charge"]
    frames[1].set_initial_charges(np.eye(len(frames[1]))[0])
    ase.io.write(tmp_path / "a.xyz", frames)
    molecules = read(tmp_path / "a.xyz")
    np.testing.assert_allclose(molecules.positions, sample[:30].positions, atol=1e-8)
    assert molecules.properties["gap"].tolist() == sample[:30].properties["gap"].tolist()
    assert (molecules.smiles[0], molecules.properties["note"][0]) == ("F/C=C\\F", 'say "a b"')
    assert molecules.charges[:3].tolist() == [0, 1, 0]


@pytest.mark.parametrize("geometry", ["supplied", "embedded"])
def test_written_files_are_read_back(tmp_path, sample, geometry):
    molecules = sample[:10]
    molecules.geometry = geometry
    molecules.charges[2], molecules.multiplicities[2] = -1, 2
    molecules.properties["homo"][3] = np.nan
    molecules.properties["HOMO (low)"] = np.arange(10.0)
    with xyz_writer(tmp_path / "a.xyz") as write:
        write(molecules[:4])
        write(molecules[4:])
    frames = ase.io.read(tmp_path / "a.xyz", ":")
    ours = read(tmp_path / "a.xyz", unit="other")
    assert ours.units["homo"] == frames[0].info["units"]["homo"] == "eV"
    for back in (ours, Molecules.from_ase(frames)):
        assert back.geometry == geometry
        np.testing.assert_allclose(back.positions, molecules.positions, atol=1e-10)
        for field in ("numbers", "names", "smiles", "charges", "multiplicities"):
            np.testing.assert_array_equal(getattr(back, field), getattr(molecules, field))
        np.testing.assert_equal(back.properties, molecules.properties)


@given(st.text(min_size=1) | st.text("07Te.,-\\\"' =[]{};\n", min_size=1))
def test_any_name_survives_writing(tmp_path_factory, name):
    path = tmp_path_factory.mktemp("names") / "a.xyz"
    write_xyz(path, Molecules([2], [[0, 0, 0]], [1], names=np.array([name], dtype=object)))
    assert read(path).names[0] == ase.io.read(path).info["name"] == name


def test_batches_take_the_same_memory_for_a_longer_file(saved):
    peaks = []
    for frames in (500, 500, 5000):
        path = saved("a.xyz", water("homo=1") * frames)
        tracemalloc.start()
        assert sum(len(batch) for batch, _ in read_batches(path, batch_size=100)) == frames
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]
