import csv
from dataclasses import replace

import numpy as np
import pytest
from sklearn import kernel_ridge
from typer.testing import CliRunner

import krrjax
from krrjax.cli import app
from krrjax.molecules.container import Molecules
from krrjax.molecules.writing import xyz_writer
from krrjax.studies import curves as curves_module
from krrjax.studies.curves import learning_curves
from krrjax.studies.points import Point, Study


def coulomb_model(**settings):
    given = {"sigma": 4000.0, "lam": 1e-4, "center": False} | settings
    return krrjax.KernelRidge(descriptor=krrjax.CoulombMatrix(), **given)


@pytest.fixture(scope="module")
def few(sample):
    return sample[:60]


def study_of(molecules, **settings):
    return Study(molecules, molecules.properties["homo"], **({"test_size": 20} | settings))


def test_a_point_matches_scikit_learn_on_the_stated_split(few):
    curve = learning_curves(study_of(few), {"A": coulomb_model()}, [40], 2)["A"]
    features, y = krrjax.CoulombMatrix().fit_transform(few), few.properties["homo"]
    for repeat in range(2):
        order = np.random.default_rng(repeat).permutation(60)
        training, test = order[:40], order[-20:]
        peer = kernel_ridge.KernelRidge(alpha=1e-4, kernel="laplacian", gamma=1 / 4000)
        errors = peer.fit(features[training], y[training]).predict(features[test]) - y[test]
        r2 = 1 - np.mean(errors**2) / y[test].var()
        point = curve.points[40][repeat]
        expected = (np.abs(errors).mean(), np.sqrt(np.mean(errors**2)), r2)
        assert (point.mae, point.rmse, point.r2) == pytest.approx(expected, rel=1e-6)


def test_a_point_is_reused_only_for_the_same_data_split_settings_and_version(
    few, tmp_path, monkeypatch
):
    study, model = study_of(few, folder=tmp_path), coulomb_model()
    split = study.splits.rows(40, 0)
    point = study.measure(model, *split)
    monkeypatch.setattr(Study, "fit", lambda *_: pytest.fail("a saved point was fitted again"))
    assert study_of(few, folder=tmp_path).measure(coulomb_model(), *split) == point
    assert study.saved(model, *study.splits.rows(40, 1)) is None
    assert study.saved(coulomb_model(lam=2e-4), *split) is None
    assert study.saved(coulomb_model().set_params(descriptor__n_atoms_max=40), *split) is None
    for changed in (
        replace(few, positions=few.positions * 1.001),
        replace(few, properties={"homo": few.properties["lumo"]}),
        replace(few, charges=np.full(60, 2)),
    ):
        assert study_of(changed, folder=tmp_path).saved(model, *split) is None
    with monkeypatch.context() as patch:
        patch.setattr(krrjax, "__version__", "99")
        assert study.saved(model, *split) is None
    study.path(model, *split).write_text('{"size": 4')
    assert study.saved(model, *split) is None


def test_an_element_or_charge_that_only_the_test_set_has_is_predicted(few):
    training, test = study_of(few).splits.rows(40, 0)
    odd = replace(few, numbers=few.numbers.copy(), charges=few.charges.copy())
    odd.numbers[odd.offsets[test[0]]] = 14
    odd.charges[test[1]] = 2
    plain = coulomb_model().fit(odd[training], odd.properties["homo"][training])
    assert {0, 1} <= plain.predict_each(odd[test], None).faults.keys()
    assert study_of(odd).measure(coulomb_model(), training, test).refused == 0
    narrow = coulomb_model().set_params(descriptor__species=["H", "C", "N", "O", "F"])
    point = study_of(odd).measure(narrow, training, test)
    assert point.refused == 1
    assert np.isfinite(point.mae)


def test_coulomb_species_are_checked(few):
    with pytest.raises(ValueError, match="species must be element symbols"):
        krrjax.CoulombMatrix(species=["Xx"]).fit(few)
    with pytest.raises(ValueError, match="species lacks C, N"):
        krrjax.CoulombMatrix(species=["H"]).fit(few)


def test_copies_of_a_molecule_stay_on_one_side(few):
    doubled = Molecules.concatenate([few, few])
    for split_copies in (False, True):
        splits = study_of(doubled, split_copies=split_copies).splits
        training, test = splits.rows(splits.capacity, 0)
        assert bool(set(training % 60) & set(test % 60)) == split_copies


def test_rho_is_searched_on_small_sizes_and_then_kept(few, monkeypatch):
    seen = {}

    def measure(self, model, training, test):
        seen[len(training)] = model
        return Point(len(training), 1, 1, 0, 0, 1, 1, {"rho2": len(training) / 100}, None, 0)

    monkeypatch.setattr(Study, "measure", measure)
    monkeypatch.setattr(curves_module, "SEARCH_LIMIT", 20)
    learning_curves(study_of(few), {"A": krrjax.KernelRidgeCV()}, [10, 20, 40], 1)
    assert [model.rhos for model in seen.values()] == [None, None, {}]
    assert seen[40].descriptor.rho2 == 0.2


@pytest.fixture
def command(few, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with xyz_writer("set.xyz") as write:
        write(few)
    return lambda text: CliRunner().invoke(app, text.split(), catch_exceptions=False).stdout


def test_the_command_writes_its_results_and_resumes(command, tmp_path, monkeypatch):
    line = "learning-curve set.xyz -t HOMO --model coulomb --size 40 --test-size 20 --repeats 2"
    printed = command(line + " --wanted-mae 5")
    with (tmp_path / "learning-curve/points.csv").open() as stream:
        errors = [float(row["mae"]) for row in csv.DictReader(stream)]
    assert f"{np.mean(errors):.3f} ± {np.std(errors, ddof=1):.3f}" in printed
    assert "40 labels already reach an MAE of 5 eV" in printed
    for name in ("curves.png", "search.png"):
        assert (tmp_path / "learning-curve" / name).read_bytes().startswith(b"\x89PNG")
    monkeypatch.setattr(Study, "fit", lambda *_: pytest.fail("a saved point was fitted again"))
    assert command(line + " --wanted-mae 5") == printed


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("learning-curve set.xyz -t hmo", "Did you mean 'homo'"),
        ("learning-curve set.xyz -t homo --size 60", "60 is too large"),
        ("learning-curve set.xyz -t homo --wanted-mae 0", "must be a number above 0"),
        ("learning-curve set.xyz -t homo --orbital homo", "goes with --model orbital"),
        ("learning-curve set.xyz -t homo -o set.xyz", "Give another --output"),
        ("explore set.xyz -t homo -t lumo", "once for each of the 1 files"),
        ("explore set.xyz set.xyz", "named twice"),
        ("explore set.xyz --molecule 61", "from 1 to 60"),
    ],
)
def test_bad_options_are_refused_before_any_fit(command, line, message):
    with pytest.raises(ValueError, match=message):
        command(line)


def test_explore_prints_the_sets_and_draws_every_plot(command, few, tmp_path):
    printed = command(f"explore set.xyz -t homo --sample 24 --molecule {few.names[3]}")
    assert f"{few.properties['homo'].mean():.4g}" in printed
    written = {path.name for path in (tmp_path / "explore").iterdir()}
    assert written == {"composition.png", "distances.png", "coulomb.png", "mbtr.png"}
