import json

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal
from sklearn.metrics import adjusted_mutual_info_score as ami

import gpuxspace as gx
from gpuxspace.cluster.mixture import gaussians
from gpuxspace.cohort.case_control import CaseControl
from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import Device
from gpuxspace.inference.null_cohorts import OnePopulation
from gpuxspace.parameters import DEFAULTS

ALONE = {"no_controls": True, "null_draws": 0, "trees": 50}


def assay(groups, width, seed, effect=2.5, markers=12):
    """Each group raises its own markers. Every assay has the same feature names."""
    rng = np.random.default_rng(seed)
    values = rng.standard_normal((len(groups), width))
    for group in np.unique(groups):
        values[groups == group, group * markers : (group + 1) * markers] += effect
    return pd.DataFrame(values, [f"s{row}" for row in range(len(groups))]).add_prefix("g")


@pytest.fixture(scope="module")
def complementary():
    """The wide assay tells subtype 0 from the rest, and only the narrow one tells 1 from 2."""
    truth = np.arange(240) % 3
    return assay(np.minimum(truth, 1), 900, 0, markers=60), 1000 * assay(truth // 2, 40, 1), truth


def test_a_wide_assay_does_not_drown_a_narrow_one_and_each_says_what_it_carries(complementary):
    rna, protein, truth = complementary
    found = gx.discover({"rna": rna, "protein": protein.sample(frac=1, random_state=0)}, k=3, **ALONE)
    assert ami(truth, found.labels) > 0.97
    shares = found.assays().set_index(["subtype", "assay"])["share"]
    assert shares[found.labels[0], "rna"] > 0.7
    assert shares[found.labels[2], "protein"] > 0.6
    leading = found.markers().query("rank <= 10").groupby(["subtype", "assay"])["feature"].agg(set)
    assert leading[found.labels[2], "protein"] <= set(protein.columns[:24])
    assert leading[found.labels[0], "rna"] <= set(rna.columns[:120])


@pytest.mark.parametrize("width", [15, 3000])
def test_an_assay_of_noise_changes_nothing(width):
    truth = np.arange(150) % 3
    real = assay(truth, 200, 0, effect=1.2)
    found = gx.discover({"noise": assay(truth, width, 1, effect=0), "real": real}, k=3, **ALONE)
    assert found.labels.tolist() == gx.discover(real, k=3, **ALONE).labels.tolist()
    assert found.summary["cohort"]["assays"]["noise"]["weight"] == 0
    assert set(found.assign({"noise": assay(truth, width, 2, effect=0)})["subtype"]) == {"unassigned"}


def test_lacking_an_assay_makes_no_subtype_and_lowers_the_confidence(complementary):
    rna, protein, truth = complementary
    has = np.arange(240) < 180
    found = gx.discover({"rna": rna, "protein": protein[has]}, no_controls=True, k="2-4", trees=30)
    assert (found.verdict, found.k) == ("supported", 3)
    assert ami(truth[has], found.labels[has]) > 0.97
    assert ami(has, found.at(4).labels) < 0.1
    confidence = found.subtypes()["confidence"]
    assert confidence[~has & (truth > 0)].median() < 0.8 < confidence[~has & (truth == 0)].median()
    assert "the set of assays" in [entry["name"] for entry in found.summary["covariates"]]


def test_one_population_with_a_shift_in_those_who_have_more_assays_has_no_subtypes():
    rng = np.random.default_rng(0)
    shared = rng.standard_normal((160, 3))
    first, second = (assay(np.zeros(160, int), 60, seed) + shared @ rng.standard_normal((3, 60)) for seed in (0, 1))
    first[:80] += 3
    assert gx.discover({"a": first, "b": second[:80]}, no_controls=True, k="2-3", trees=20).k == 1


def test_the_null_keeps_the_correlations_between_assays_and_destroys_clusters():
    truth = np.arange(600) % 2
    cohort = gx.read({"a": assay(truth, 30, 0, effect=4), "b": assay(truth, 30, 1, effect=4)[:300]})
    samples = CaseControl(Rows.of(cohort), np.ones(600, bool)).loaded(Device(1))
    drawn = cohort.values.copy()
    OnePopulation.of(Device(1), samples, DEFAULTS.null).draw(Device(1), np.random.default_rng(0), drawn, DEFAULTS.null)
    null = pd.DataFrame(drawn).corr("spearman").to_numpy()
    assert null[:12, 30:42].mean() == pytest.approx(np.median(null[:12, :12]), abs=0.03)
    assert null[:12, 30:42].mean() > 0.55
    assert (np.isnan(drawn) == np.isnan(cohort.values)).all()
    between = [np.mean(np.abs(each[:, :12].mean(axis=1) - 2) < 1) for each in (cohort.values, drawn)]
    assert between[0] == 0 < 0.2 < between[1]


def test_a_marginal_mixture_is_scipys():
    rng = np.random.default_rng(0)
    points, known = rng.standard_normal((90, 5)) @ rng.standard_normal((5, 5)), np.array([1, 0, 1, 0, 1], bool)
    sizes = np.array([50, 25, 15])
    mixture = gaussians(points, np.eye(3)[np.arange(3).repeat(sizes)].T, 0.1)
    covariances = np.linalg.inv(mixture.whitening @ mixture.whitening.transpose(0, 2, 1))
    pooled = np.average(covariances, axis=0, weights=sizes)[np.ix_(known, known)]
    gaussian = [multivariate_normal(mean, pooled) for mean in mixture.means[:, known]]
    densities = np.array([size * each.pdf(points[:, known]) for size, each in zip(sizes, gaussian, strict=True)])
    np.testing.assert_allclose(mixture.marginal(known).responsibilities(points[:, known]), densities / sum(densities))


def test_assign_takes_whichever_assays_a_patient_has(complementary, tmp_path):
    rna, protein, truth = complementary
    found = gx.discover({"rna": rna[:180], "protein": protein[:180]}, k=3, **ALONE)
    model = gx.load(found.save(tmp_path / "run") / "model.npz")
    both = model.assign({"protein": protein[180:], "rna": rna[180:]})
    assert ami(truth[180:], both["subtype"].astype(str)) > 0.9
    alone = model.assign({"rna": rna[180:]})
    assert alone["confidence"][truth[180:] > 0].median() < 0.8 < both["confidence"].median()
    mixed = model.assign({"rna": rna[180:], "protein": protein[180:210]})
    pd.testing.assert_frame_equal(mixed, pd.concat([both[:30], alone[30:]]), atol=1e-3)
    spoilt = model.assign({"rna": rna[180:], "protein": protein[180:].mul(np.r_[50, np.ones(59)], axis=0)})
    assert spoilt["note"][0].startswith("called without assay 'protein'")
    with pytest.raises(gx.InputError, match="no assay 'dna'"):
        model.assign({"dna": rna})
    with pytest.raises(gx.InputError, match="say which"):
        model.assign(rna)


def test_each_assay_has_its_own_transform_and_its_own_controls():
    rng = np.random.default_rng(0)
    truth, is_case = np.arange(120) % 2, np.arange(120) < 90
    logged = assay(np.where(is_case, truth, 2), 600, 0)
    counts = rng.poisson(np.exp(0.5 * logged + rng.normal(4, 2, 600))) + 0 * logged
    abundances = np.exp(logged.iloc[:92, :100] + rng.normal(4, 2, 100))
    assays = {"counts": counts, "abundances": abundances, "logged": logged}
    found = gx.discover(assays, is_case, k=2, null_draws=0, trees=50)
    about = pd.DataFrame(found.summary["cohort"]["assays"]).T
    assert about["transform"].tolist() == ["log-cpm", "log2", "none"]
    assert about["used_controls"].tolist() == [True, False, True]
    assert ami(truth[is_case], found.labels) == 1
    assert found.summary["auroc"] > 0.95
    np.testing.assert_allclose(found.to_anndata()[:, "abundances:g0"].X[:, 0], np.log2(1 + abundances["g0"][:90]), 1e-5)
    chosen = gx.discover(assays, is_case, k=2, null_draws=0, trees=5, transform="counts=log2")
    assert chosen.summary["cohort"]["assays"]["counts"]["transform"] == "log2"


def test_controls_that_lack_an_assay_do_not_raise_the_auroc():
    is_case, nothing = np.arange(200) < 100, np.zeros(200, int)
    assays = {"a": assay(nothing, 50, 0), "b": assay(nothing, 50, 1)[:115]}
    assert gx.discover(assays, is_case, k=2, null_draws=0).summary["auroc"] < 0.65


def test_a_site_is_adjusted_for_in_an_assay_that_another_site_lacks():
    truth, site = np.arange(180) % 2, np.arange(180) // 60
    shifts = 3 * np.random.default_rng(0).standard_normal((3, 50))[site]
    assays = {"a": assay(truth, 50, 0) + shifts, "b": (assay(truth, 50, 1) + shifts)[site < 2]}
    adjusted = gx.discover(assays, k=2, adjust=site, **ALONE).to_anndata().to_df().groupby(site).mean()
    assert np.nanmax(adjusted.max() - adjusted.min()) < 1e-3


def test_samples_join_by_id_by_tcga_specimen_and_through_the_sheet():
    def frame(ids, start):
        return pd.DataFrame({"x": start + np.arange(len(ids)) + 0.5, "y": 0.25}, ids)

    rna = frame(["TCGA-AA-0001-01A-11R-A1", "TCGA-AA-0001-11A-11R-A1", "P-2", "r3"], 0)
    dna = frame(["d3", "P.2", "TCGA-AA-0001-01A-21D-B7", "d4"], 10)
    np.testing.assert_array_equal(
        gx.read({"rna": rna, "dna": dna}).values[:, 2], [12.5, np.nan, 11.5, np.nan, 10.5, 13.5]
    )
    sheet = pd.DataFrame({"rna_id": ["r1", "r2", "r3"], "dna_id": ["d1", "d2", "d3"], "age": [1.5, 2.5, 3.5]})
    cohort = gx.read({"rna": frame(["r1", "r2"], 0), "dna": frame(["d3", "d2"], 10)}, sheet)
    np.testing.assert_array_equal(cohort.values[:, [0, 2]], [[0.5, np.nan], [1.5, 11.5], [np.nan, 10.5]])
    assert cohort.column("age").tolist() == [1.5, 2.5, 3.5]


def test_a_label_that_each_matrix_holds_is_a_feature_of_neither():
    is_case = np.arange(60) < 40
    assays = {name: assay(np.arange(60) % 2, 30, seed).assign(ill=1 * is_case) for seed, name in enumerate("ab")}
    assert gx.discover(assays, label="ill", k=2, null_draws=0, trees=5).summary["cohort"]["features"] == 60


def test_an_h5mu_reads_as_its_modalities(tmp_path):
    frames = {"rna": assay(np.arange(20) % 2, 30, 0), "adt": assay(np.arange(20) % 2, 25, 1)[5:]}
    with h5py.File(tmp_path / "both.h5mu", "w") as file, anndata.settings.override(allow_write_nullable_strings=True):
        anndata.io.write_elem(file, "mod", {name: anndata.AnnData(frame) for name, frame in frames.items()})
        anndata.io.write_elem(file, "obs", pd.DataFrame({"age": np.arange(20) + 0.5}, frames["rna"].index)[::-1])
        file["mod"].attrs["mod-order"] = list(frames)
    cohort = gx.read(tmp_path / "both.h5mu")
    np.testing.assert_array_equal(cohort.values, gx.read(frames).values)
    assert cohort.column("age").tolist() == (np.arange(20) + 0.5).tolist()


def test_the_commands_and_a_batch(cli, tmp_path):
    cli("simulate", "-o", tmp_path / "data", "--n-samples", 120, "--n-features", 300, "--assays", 2, "--no-controls")
    rna, protein, sheet = (tmp_path / "data" / name for name in ("rna.tsv.gz", "protein.tsv.gz", "samples.csv"))
    cohort = [rna, f"prot={protein}", "--samples", sheet, "--no-controls"]
    assert "assay 'prot': 96 samples × 30 features" in cli("check", *cohort).stdout
    assert "assays: rna" in cli("discover", *cohort, "-k", 3, "--null-draws", 0, "-o", tmp_path / "run").stdout
    labels = pd.read_csv(tmp_path / "run/subtypes.tsv", sep="\t")["subtype"]
    assert ami(pd.read_csv(sheet)["subtype"], labels) > 0.95
    assert len(pd.read_csv(tmp_path / "run/assays.tsv", sep="\t")) == 6
    cli("assign", tmp_path / "run", f"prot={protein}", "-o", tmp_path / "calls.tsv")
    assert len(pd.read_csv(tmp_path / "calls.tsv", sep="\t")) == 96

    job = "name='a'\nmatrix={rna='data/rna.tsv.gz', prot='data/protein.tsv.gz'}\nno_controls=true\nk=3\nnull_draws=0"
    (tmp_path / "jobs.toml").write_text(f"[[job]]\n{job}")
    assert [gx.batch(tmp_path / "jobs.toml", tmp_path / "out")["status"][0] for _ in "12"] == ["done", "skipped"]
    assert gx.load(tmp_path / "out/a").labels.tolist() == labels.tolist()
    assert list(json.loads((tmp_path / "out/a/summary.json").read_text())["cohort"]["assays"]) == ["rna", "prot"]


@pytest.mark.parametrize(
    ("matrices", "message"),
    [
        (["a.csv", "other.csv"], "have no sample in common"),
        (["x=a.csv", "X=b.csv"], "named twice"),
        (["x=a.csv", "y=a.csv"], "named twice"),
        (["a.csv", "few.csv"], "'few' has 4"),
        (["a.csv", "b.csv", "--recipe", "paper"], "takes one matrix"),
        (["a.csv", "b.csv", "--transform", "c=log2"], "names the assay 'c'"),
    ],
)
def test_assays_that_cannot_be_used_get_one_line_and_write_nothing(cli, tmp_path, monkeypatch, matrices, message):
    monkeypatch.chdir(tmp_path)
    frame = assay(np.arange(30) % 2, 30, 0).rename_axis("sample_id")
    for name, own in {"a": frame, "b": frame, "few": frame[:4], "other": frame.rename("x{}".format)}.items():
        own.to_csv(f"{name}.csv")
    error = cli("discover", *matrices, "--no-controls", "-o", "run", code=2).stderr.splitlines()[-1]
    assert error.startswith("error: ")
    assert message in error
    assert not (tmp_path / "run").exists()
