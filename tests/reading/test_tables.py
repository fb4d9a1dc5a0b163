import csv
import gzip
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from krrjax.support.tables import csv_writer, read_table

INPUTS = Path(__file__).parents[1] / "inputs"
CLEAN = "name,smiles,homo\nethanol,CCO,-7.25\nwater,O,-7.97\namine,CCN,-6.125\n"
SEMICOLONS = CLEAN.replace(",", ";")
SAVED = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "decimal commas and tabs": CLEAN.replace(",", "\t").replace(".", ","),
    "sep line": "sep=;\n" + SEMICOLONS,
    "title": "Run 4, final,\n,,\n" + CLEAN,
    "comments": "# exported today\n# by hand\n" + CLEAN,
    "two headers": "Details,,Values\n" + CLEAN,
    "two full headers": "Details,More,Values\n" + CLEAN,
    "full-width digits": CLEAN.replace("-7.25", "－７．２５"),
    "empty rows": CLEAN.replace("water", "\n  \n,,\nwater") + ",,\n\n",
    "case and spaces": CLEAN.replace("name,smiles,homo", " Name , SMILES ,HOMO "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "typographic minus": CLEAN.replace("-", "−"),
    "fence": f"```csv\n{CLEAN}```\n",
}


def table_of(folder, text, name="set.csv"):
    (folder / name).write_bytes(text.encode())
    return read_table(folder / name)


@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_one_table(tmp_path, form):
    table = table_of(tmp_path, SAVED[form])
    assert table.names() == ["ethanol", "water", "amine"]
    assert table.smiles() == ["CCO", "O", "CCN"]
    assert table.numbers("homo").tolist() == [-7.25, -7.97, -6.125]


@pytest.mark.parametrize("form", SAVED)
def test_a_table_without_smiles_is_found_too(tmp_path, form):
    text = SAVED[form].replace("smiles", "note").replace("SMILES", "note").replace("CC", "x")
    table = table_of(tmp_path, text)
    assert table.names() == ["ethanol", "water", "amine"]
    assert table.numbers("homo").tolist() == [-7.25, -7.97, -6.125]


def test_compressed_tables(tmp_path):
    (tmp_path / "set.CSV.gz").write_bytes(gzip.compress(CLEAN.encode()))
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        archive.writestr("set.csv", CLEAN)
    for name in ("set.CSV.gz", "set.zip"):
        assert read_table(tmp_path / name).smiles() == ["CCO", "O", "CCN"]


def test_an_empty_smiles_keeps_its_place(tmp_path):
    table = read_table(INPUTS / "mixed-smiles.csv")
    assert table.smiles() == ["CCO", "[Na+].[Cl-]", "", "c1ccccc", "CC O", "CCN"]
    assert table.lines == [2, 3, 4, 5, 6, 7]
    assert table_of(tmp_path, 'smiles\nC\n""\n\nCC O\n').names() == ["C", "line 3", "CC O"]


@pytest.mark.parametrize(
    ("name", "text", "names"),
    [
        ("a.smi", "CCO ethyl alcohol\nO\nCCN  1,2-amine\n", ["ethyl alcohol", "O", "1,2-amine"]),
        ("a.smi", "# note\nCCO\ta b\n\nO\tc\nCCN\td\n", ["a b", "c", "d"]),
        ("a.smi", "SMILES Name\nCCO a\nO b c\nCCN d\n", ["a", "b c", "d"]),
        ("a.smi", "CCO\nO\nCCN", ["CCO", "O", "CCN"]),
        ("a.smi", "CCO\nO\nCCN x", ["CCO", "O", "x"]),
        ("a.txt", "CCO\nO\nCCN", ["CCO", "O", "CCN"]),
        ("a.csv", "CCO\nO\nCCN", ["CCO", "O", "CCN"]),
        ("a.csv", "x,CCO\ny,O\nz,CCN", ["x", "y", "z"]),
        ("a.csv", "id,structure\nx,CCO\ny,O\nz,CCN", ["x", "y", "z"]),
        ("a.csv", ",Canonical SMILES\n0,CCO\n1,O\n2,CCN", ["CCO", "O", "CCN"]),
    ],
)
def test_smiles_with_other_headings_or_none(tmp_path, name, text, names):
    table = table_of(tmp_path, text, name)
    assert (table.smiles(), table.names()) == (["CCO", "O", "CCN"], names)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "set.csv is empty"),
        ("smiles,homo\n", "a header and no rows"),
        ("smiles,homo\nC,1\n\nO,#DIV/0!\n", "line 4: homo is '#DIV/0!'"),
        ("smiles,homo\nC,\n", "line 2: homo is missing"),
        ("smiles,homo\nC,inf\n", "line 2: homo is 'inf'"),
        ("smiles,homo\nC,1_0\n", "line 2: homo is '1_0'"),
        ('smiles,homo\nC,"1,234"\n', "line 2: homo is '1,234'.*decimal point"),
        ("smiles;homo\nC;1.5\nO;1,5\n", "line 3: homo is '1,5'"),
        ("smiles,homo\nC,-7,25\n", "line 2 has 3 cells"),
        ('smiles,homo\n"C,1\nO,2\n', "line 2: .*quotes"),
        ("smiles,homo,homo\nC,1,2\n", "2 columns named 'homo'"),
        ("smiles,HOMO_eV\nC,1\n", "no column 'homo'.*Did you mean 'HOMO_eV'"),
    ],
)
def test_errors_name_the_line_and_the_value(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        table_of(tmp_path, text).numbers("homo")


def test_another_encoding_is_named(tmp_path):
    (tmp_path / "set.csv").write_text(CLEAN, encoding="utf-16")
    with pytest.raises(ValueError, match=r"set\.csv is not UTF-8"):
        read_table(tmp_path / "set.csv")


def test_formulas_stay_text_and_numbers_stay_numbers(capsys):
    with csv_writer(None, ["=x", "y"]) as write:
        write([["=1+1", -7.5], ["-2+3", "-7.5"], [" @a;=b", np.nan], ["C=O", np.float64(-1)]])
    assert capsys.readouterr().out == "'=x,y\n'=1+1,-7.5\n'-2+3,-7.5\n' @a;'=b,\nC=O,-1.0\n"


def test_a_failure_leaves_the_earlier_file(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("earlier")
    with pytest.raises(KeyboardInterrupt), csv_writer(path, ["a"]) as write:
        write([[1]])
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


@given(st.lists(st.text('=+-@\t\r\n ,;"aé'), min_size=1))
def test_any_text_fills_one_cell_that_is_no_formula(tmp_path_factory, texts):
    path = tmp_path_factory.mktemp("csv") / "out.csv"
    with csv_writer(path, ["text", "number"]) as write:
        write((text, -1.5) for text in texts)
    with path.open(newline="", encoding="utf-8") as stream:
        rows = list(csv.reader(stream))[1:]
    assert [row[1] for row in rows] == ["-1.5"] * len(texts)
    assert not any(row[0].lstrip().startswith(tuple("=+-@")) for row in rows)
