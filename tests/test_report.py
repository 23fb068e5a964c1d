import html.parser
import json
import os
import shutil
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import stats
from sklearn.metrics import adjusted_rand_score

import gpuxspace as gx
from gpuxspace.describe.survival import compare_survival, read_outcomes
from gpuxspace.report.canvas import short_names
from gpuxspace.report.page import render
from gpuxspace.store.outputs import RUN_FIGURES

LOOKS_AT_PICTURES = True
HOSTILE = "</style><script>document.title='run'</script>$\\frac{$&"


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.addresses, self.text = [], [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, cohort = tmp_path_factory.mktemp("report"), gx.simulate(200, 150)
    sheet = cohort.samples.assign(tissue=HOSTILE + cohort.samples["tissue"])
    cohort = replace(
        cohort,
        sample_ids="=" + HOSTILE + cohort.sample_ids,
        feature_names="@" + HOSTILE + cohort.feature_names,
        samples=sheet,
    )
    (folder / "sets.gmt").write_text(
        "\n".join("\t".join([f"-set{at}", "", *cohort.feature_names[at::3]]) for at in range(3))
    )
    extras = {"covariate": ["tissue", "age"], "survival": "months,event", "gene_sets": folder / "sets.gmt"}
    extras |= {"compare": (HOSTILE + sheet["subtype"] + "甲").rename(HOSTILE).set_axis(cohort.sample_ids), "k": "2-4"}
    found = gx.discover(cohort, label="status", case="case", null_draws=19, trees=50, **extras)
    return found, found.save(folder / "run")


def test_the_report_is_whole_offline_and_keeps_names_as_text(run):
    found, folder = run
    page = Page((folder / "report.html").read_text("utf-8"))
    assert "script" not in page.tags
    assert all(address.startswith("data:") for address in page.addresses)
    assert page.tags.count("circle") == 160
    for words in (found.summary["sentence"], "=" + HOSTILE, "Covariates", "log-rank", "Methods", "Schulz"):
        assert words in page.text


def test_each_figure_is_a_column_wide_in_three_formats_with_its_numbers(run):
    found, folder = run
    assert {"marker_heatmap", "consensus", "survival", "agreement"} < set(dir(found.plot))
    assert {path.name for path in (folder / "figures").iterdir()} == {
        f"{name}.{kind}" for name in dir(found.plot) for kind in ("pdf", "svg", "png", "tsv")
    }
    for name in dir(found.plot):
        with Image.open(folder / f"figures/{name}.png") as image:
            assert (image.width, round(image.info["dpi"][0])) == (1050, 300)
        assert b"/Type3" not in (folder / f"figures/{name}.pdf").read_bytes()
    assert "@</style>" in "".join(ElementTree.parse(folder / "figures/markers.svg").getroot().itertext())


@pytest.mark.filterwarnings("ignore:Glyph")
def test_a_loaded_run_draws_every_figure_at_any_k_with_its_text_inside(run):
    other, expected = gx.load(run[1]).at(4), run[0].at(4)
    for name in dir(other.plot):
        figure = getattr(other.plot, name)()
        assert figure.as_file("svg") == getattr(expected.plot, name)().as_file("svg"), name
        boxes = [text.get_window_extent() for text in figure.texts]
        assert all(figure.bbox.padded(3).contains(*corner) for box in boxes for corner in box.get_points()), name
    with pytest.raises(gx.InputError, match="needs survival"):
        gx.discover(gx.simulate(60, 30), label="status", case="case", k=2, null_draws=0).plot.survival()


def test_every_marker_has_an_explanation_that_speaks_for_its_own_subtype(run):
    found, folder = run
    assert (found.markers().query("rank <= 20")["subtype_shap"] > 0).all()
    table = pd.read_csv(folder / "figures/heatmap.tsv", sep="\t")
    signs = np.sign(table.iloc[:, 2:].groupby(table["subtype"]).mean().to_numpy())
    assert ((signs > 0) == np.eye(3).repeat(12, axis=1)).mean() > 0.85


def test_the_features_table_has_cohens_d_for_every_feature_in_order(run):
    found, folder = run
    table, values = gx.load(folder).features().query("subtype == 1"), found.to_anndata().to_df()
    inside, outside = values[found.labels == 1], values[found.labels != 1]
    pooled = np.sqrt(((len(inside) - 1) * inside.var() + (len(outside) - 1) * outside.var()) / (len(values) - 2))
    expected = ((inside.mean() - outside.mean()) / pooled).fillna(0).sort_values(ascending=False)
    np.testing.assert_allclose(table["effect_vs_other_cases"], expected[table["feature"]], atol=1e-4)
    assert table["effect_vs_other_cases"].is_monotonic_decreasing
    assert len(pd.read_csv(folder / "features.tsv", sep="\t")) == 3 * 150


def test_the_comparison_and_pac_are_what_their_definitions_give(run):
    found, folder = run
    truth = gx.simulate(200, 150).samples.query("status == 'case'")["subtype"]
    assert found.at(2).summary["compare"]["ari"] == pytest.approx(adjusted_rand_score(truth, found.at(2).labels))
    assert found.summary["compare"]["ami"] == 1
    assert found.at(2).summary["compare"]["plain"]["ami"] < 1
    assert HOSTILE not in [entry["name"] for entry in found.summary["covariates"]]
    pairs = found.at(4).consensus().to_numpy()[np.triu_indices(160, 1)].round(3)
    pac = pd.read_csv(folder / "figures/pac.tsv", sep="\t").set_index("k")["pac"]
    assert pac[4] == pytest.approx(((pairs > 0.1) & (pairs < 0.9)).mean(), abs=1e-5)


def test_the_methods_follow_the_runs_own_parameters(tmp_path, tune):
    tune(clustering={"neighbours": 7}, views={"components": 9})
    cohort = gx.simulate(100, 40)
    cohort.values[::5, :10] = np.nan
    found = gx.discover(cohort, label="status", case="case", k=3, null_draws=0, trees=17)
    text = " ".join(
        Page(
            render("report.html", found.summary, found._tables(*RUN_FIGURES, "subtypes", "colourings"), {})
        ).text.split()
    )
    for words in ("up to 7 nearest", "by 9 principal", "of 17 trees", "5.0% were missing", "k-means", "Breiman L."):
        assert words in text
    assert "Cox DR" not in text


@pytest.mark.parametrize("seed", range(20))
def test_long_names_are_shortened_and_stay_distinct(seed):
    rng = np.random.default_rng(seed)
    parts = ["k__Bacteria|p__Firmicutes|c__Clostridia|", "lh_", "rh_", "caudalanteriorcingulate_", "area", "volume"]
    names = list({"".join(rng.choice(parts, rng.integers(1, 5))) for _ in range(12)})
    short = short_names(names)
    assert len(set(short)) == len(names)
    assert all(own == name for own, name in zip(short, names, strict=True) if len(name) <= 30)
    assert short_names([parts[0] + "s__Alpha", parts[0] + "s__Gamma"])[1].endswith("Gamma")


def test_names_stay_text_in_a_spreadsheet(run):
    for path in run[1].rglob("*.tsv"):
        table = pd.read_csv(path, sep="\t")
        words = [*table.columns, *table.select_dtypes(exclude="number").to_numpy().ravel()]
        assert not [word for word in words if str(word)[0] in "=+-@"], path
    assert gx.load(run[1]).subtypes()["sample_id"].str.startswith("=<").all()


@pytest.mark.skipif(not (shutil.which("chromium") or "REQUIRE_BROWSER" in os.environ), reason="needs Chromium")
@pytest.mark.parametrize("width", [360, 900])
def test_a_browser_draws_every_figure_recolours_the_scatter_and_runs_nothing(run, tmp_path, width):
    shutil.copy(run[1] / "report.html", tmp_path)
    probe = """const d = frames[0].document, fills = [];
        for (const label of d.querySelectorAll('label')) {
            label.click();
            fills.push(new Set([...d.querySelectorAll('circle')].map(c => frames[0].getComputedStyle(c).fill)).size);
        }
        document.body.textContent = JSON.stringify(
            [d.title, [...d.images].map(i => i.naturalWidth), d.documentElement.scrollWidth, fills])"""
    (tmp_path / "probe.html").write_text(f'<iframe width="{width}" src="report.html" onload="{probe}"></iframe>')
    quiet = [
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [
        "chromium",
        "--headless",
        *quiet,
        *root,
        "--allow-file-access-from-files",
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    done = subprocess.run(
        [*command, "--dump-dom", (tmp_path / "probe.html").as_uri()], capture_output=True, text=True, timeout=120
    )
    title, widths, page_width, fills = json.loads(Page(done.stdout).text)
    assert title == "Subtype report: supported"
    assert len(widths) == 13
    assert min(widths) > 100
    assert page_width <= width
    assert fills == [2, 3, 4, 3, 6, 5]  # each k, the published classes, the tissues and the ages


def test_the_report_reads_well_without_subtypes(tmp_path):
    found = gx.discover(
        gx.simulate(300, 200, 1),
        label="status",
        case="case",
        null_draws=19,
        trees=50,
        survival="months,event",
        covariate="age",
    )
    text = Page((found.save(tmp_path / "run") / "report.html").read_text("utf-8")).text
    assert found.k == 1
    assert "no evidence of subtypes" in text
    assert not [
        word for word in ("Subtype 0", "Stability\n", "nan", "None") if f" {word}" in text or f"\n{word}" in text
    ]


def test_gene_sets_sum_the_explanations(run):
    found, explained = run[0], run[0].to_shap()
    members = [name for name in explained.feature_names if int(name[-3:]) % 3 == 1]
    table = found.gene_sets().set_index(["gene_set", "subtype"])
    expected = explained[:, members].values.sum(axis=1)[found.labels == 2].mean()
    assert table.loc[("-set0", 2), "shap_sum"] == pytest.approx(expected, abs=1e-6)


def test_survival_equals_scipys_log_rank_and_finds_the_hazard_ratio():
    rng = np.random.default_rng(0)
    labels = np.arange(4000) % 2
    time, event = rng.exponential(1 / (1 + labels)), rng.random(4000) < 0.8
    outcomes = read_outcomes(pd.Series(time.astype(str)), pd.Series(np.where(event, "1:DECEASED", "Alive")))
    result, tables = compare_survival(outcomes, labels)
    groups = [stats.CensoredData.right_censored(time[labels == label], ~event[labels == label]) for label in (0, 1)]
    assert result["log_rank"] == pytest.approx(stats.logrank(*groups).statistic ** 2)
    assert result["subtypes"][1]["low"] < 2 < result["subtypes"][1]["high"]
    curve = tables["survival"].query("subtype == 0")
    np.testing.assert_allclose(curve["survival"], stats.ecdf(groups[0]).sf.evaluate(curve["time"]), atol=1e-9)
    ticks = np.arange(0, 5, 0.25)
    at_risk = curve["at_risk"].to_numpy()[np.searchsorted(curve["time"], ticks)]
    assert at_risk.tolist() == [(time[labels == 0] >= tick).sum() for tick in ticks]


def test_a_notebook_shows_the_verdict_and_the_main_figure(run):
    page = Page(run[0]._repr_html_())
    assert run[0].summary["sentence"] in page.text
    assert (page.tags.count("svg"), page.tags.count("script")) == (1, 0)


@pytest.mark.filterwarnings("ignore")
def test_shap_and_scanpy_plot_the_results(tmp_path):
    import matplotlib

    matplotlib.use("agg")
    found = gx.discover(gx.simulate(100, 60), label="status", case="case", k=3, null_draws=0)
    shap, explained = pytest.importorskip("shap"), found.to_shap()
    assert shap.plots.beeswarm(explained, show=False).collections
    assert any(axes.patches for axes in shap.plots.waterfall(explained[0], show=False).figure.axes)
    data = found.to_anndata()
    data.write_h5ad(tmp_path / "cases.h5ad")
    assert data.obs["subtype"].cat.codes.tolist() == found.labels.tolist()
    np.testing.assert_allclose(data.layers["shap"].sum(axis=1), explained.values.sum(axis=1), atol=1e-6)
    scanpy = pytest.importorskip("scanpy")
    assert scanpy.pl.tsne(data, color="subtype", show=False).collections
    assert scanpy.pl.pca(data, color="GENE01", show=False).collections
    assert scanpy.pl.heatmap(data, list(data.var_names[:5]), "subtype", layer="shap", show=False)


def test_the_demo(cli, tmp_path):
    printed = cli("demo", "-o", tmp_path / "demo").stdout
    for words in (
        "3 subtypes are supported",
        "jaccard: 1.00",
        "survival: log-rank p",
        "hazard ratios against subtype 0",
    ):
        assert words in printed
    assert len(pd.read_csv(tmp_path / "demo/calls.tsv", sep="\t")) == 100
    assert gx.load(tmp_path / "demo").summary["survival"]["p_value"] < 0.01
