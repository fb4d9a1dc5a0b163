import csv
import io
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import dpo
from dpo.cli import main

DOMAIN = Path(__file__).parent / "data" / "dpo-domain.csv"
PENTACENE = "c1ccc2cc3cc4cc5ccccc5cc4cc3cc2c1"


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Run `dpo` in an empty folder. Gives its exit code or error line, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["dpo", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def training_file(made_up, tmp_path):
    with (tmp_path / "train.csv").open("w", newline="") as stream:
        rows = [[s, dpo.polynomial(s), *values] for s, values in zip(*made_up, strict=True)]
        csv.writer(stream).writerows([["SMILES", "mine", "Gap", "EA"], *rows])
    return tmp_path / "train.csv"


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_every_row_keeps_its_place(command):
    code, out, err = command("predict", DOMAIN)
    rows = rows_of(out)
    assert (code, [row["smiles"] for row in rows]) == (0, DOMAIN.read_text().split()[1:])
    energies = [float(rows[0][key]) for key in ("gap_eV", "ea_eV", "ip_eV")]
    assert energies == pytest.approx([2.3, 2.6, 4.9], abs=0.1)
    reasons = ["fewer than two", "linked", "peri-fused", "N", "N", "saturated", "O", "12 rings"]
    for row, reason in zip(rows[1:], reasons, strict=True):
        assert row["status"].startswith("refused: ")
        assert reason in row["status"]
        assert row["gap_eV"] == row["ea_eV"] == row["ip_eV"] == ""
    assert "1 ok, 0 extrapolation, 8 refused" in err


def test_typed_smiles(command, chain):
    code, out, _ = command("predict", PENTACENE, "c1ccc2ccccc2c1")
    assert (code, [row["status"][:13] for row in rows_of(out)]) == (0, ["ok", "extrapolation"])
    code, out, _ = command("predict", chain([0] * 60), PENTACENE)
    assert code.startswith("error: ")
    assert ("62 rings in line" in code, rows_of(out)[1]["status"]) == (True, "ok")


def test_a_spreadsheets_file_in_and_safe_text_out(command):
    text = f"My list\r\n\r\nName;Smiles\r\n=1+1;{PENTACENE}\r\n;\r\nblank;\r\n"
    Path("in.csv").write_bytes(text.encode("utf-8-sig"))
    assert command("predict", "in.csv", "-o", "out.csv")[:2] == (0, "")
    rows = [(row["name"], row["status"]) for row in rows_of(Path("out.csv").read_text())]
    assert rows == [("'=1+1", "ok"), ("blank", "refused: has an empty SMILES")]


@pytest.mark.parametrize("own", [[], ["--polynomials", "mine"]])
def test_fit_then_predict(command, training_file, made_up, own):
    options = ["-t", "gap", "-t", "ea", "--unit", "eV", "-o", "m.dpo", *own]
    code, out, _ = command("fit", training_file, *options)
    assert code == 0
    assert "af = 0.41\n" in out
    assert "gap = 5 - 0.76 x, held-out MAE" in out
    rows = rows_of(command("predict", training_file, "--model", "m.dpo", *own)[1])
    assert [float(row["ea_eV"]) for row in rows] == pytest.approx(made_up[1][:, 1], abs=1e-3)


def test_fit_names_a_refused_row_or_skips_it(command, training_file, made_up):
    with training_file.open("a") as stream:
        stream.write("c1ccccc1,0,6,0\n")
    fault = f"line {len(made_up[0]) + 2}: 'c1ccccc1' has fewer than two"
    assert fault in command("fit", training_file, "-t", "gap", "-o", "m.dpo")[0]
    code, _, err = command("fit", training_file, "-t", "gap", "-o", "m.dpo", "--skip-refused")
    assert (code, fault in err) == (0, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict missing.csv", "missing.csv: No such file"),
        ("predict train.csv -o train.csv", "also an input"),
        ("predict train.csv -m train.csv -o old", "not a model file"),
        ("fit train.csv -t homo -o old", "no column 'homo'"),
        ("fit train.csv -t gap -o nowhere/m.dpo", "does not exist"),
        ("fit train.csv -t gap -o old --polynomials mine --fix d", "such as bf=0"),
        ("fit train.csv -t gap -o old --polynomials mine --fix z=1", "No polynomial holds z"),
        (
            "fit train.csv -t gap -o old --optimiser gradient-descent --learning-rate 0.01",
            "converge",
        ),
        ("explain c1ccccc1 -o old", "fewer than two"),
    ],
)
def test_errors_are_one_line_and_spare_the_old_output(command, training_file, arguments, message):
    Path("old").write_text("earlier")
    code, out, _ = command(*arguments.split())
    assert message in code
    assert ("\n" in code, out, Path("old").read_text()) == (False, "", "earlier")


def test_explain(command):
    code, out, _ = command("explain", "c1ccc2c(c1)ccc1c3ccccc3ccc21")
    lines = ["1 + 4*b/3 + 2*d/3", "2 of 3 references: 1 + b + d", "1 of 3 references: 1 + 2*b"]
    assert (code, [line.strip() for line in out.splitlines()]) == (0, lines)
    assert Path("dpo-explain.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "spared"),
    [(["--help"], {"numpy", "rdkit", "jax"}), (["predict", PENTACENE], {"jax", "sklearn"})],
)
def test_heavy_imports_are_spared(arguments, spared):
    script = "import sys, dpo.cli\ntry: dpo.cli.main()\nfinally: print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True
    )
    modules = set(done.stdout.splitlines()[-1].split())
    assert "typer" in modules
    assert not spared & modules


def test_the_meaning_of_ip_and_ea_is_given(command):
    for arguments in (["--help"], ["predict", "--help"], ["predict", PENTACENE]):
        _, out, err = command(*arguments)
        assert "-HOMO and -LUMO at B3LYP/6-31+G(d)" in " ".join((out + err).split())


def test_cxsmiles_and_chosen_columns(command):
    Path("a.csv").write_text(f'code,solvent_smiles,solute_smiles\nx,O,"{PENTACENE} |c:0,2|"\n')
    assert "--smiles-column" in command("predict", "a.csv")[0]
    out = command("predict", "a.csv", "--smiles-column", "solute_smiles", "--name-column", "code")[
        1
    ]
    assert [(row["name"], row["status"]) for row in rows_of(out)] == [("x", "ok")]
    assert command("predict", f"{PENTACENE} |c:0,2|")[0] == 0
    rows = rows_of(command("predict", DOMAIN.parents[2] / "reading/data/cxsmiles.csv")[1])
    assert [row["smiles"] for row in rows] == ["C[C@H](O)[C@H](C)N", "CCO"]
