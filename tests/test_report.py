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
from scipy import stats

import gpuxspace as gx
from gpuxspace.describe.survival import compare_survival, read_outcomes

HOSTILE = "<script>document.title='run'</script>$\\frac{$&"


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
    found = gx.discover(cohort, label="status", case="case", k=3, null_draws=19, trees=50, **extras)
    return found, found.save(folder / "run")


def test_the_report_is_whole_offline_and_keeps_names_as_text(run):
    found, folder = run
    page = Page((folder / "report.html").read_text("utf-8"))
    assert "script" not in page.tags
    assert all(address.startswith("data:") for address in page.addresses)
    assert page.tags.count("circle") == 4 * 160
    for words in (found.summary["sentence"], "=" + HOSTILE, "Covariates", "log-rank", "Methods", "Schulz"):
        assert words in page.text


def test_each_figure_comes_as_svg_png_and_numbers(run):
    names = ("roc", "evidence", "stability", "spaces", "heatmap", "markers", "gene_sets", "survival")
    assert {path.name for path in (run[1] / "figures").iterdir()} == {
        f"{name}.{kind}" for name in names for kind in ("svg", "png", "tsv")
    }
    assert "@<script>" in "".join(ElementTree.parse(run[1] / "figures/markers.svg").getroot().itertext())


def test_names_stay_text_in_a_spreadsheet(run):
    for path in run[1].rglob("*.tsv"):
        table = pd.read_csv(path, sep="\t")
        words = [*table.columns, *table.select_dtypes(exclude="number").to_numpy().ravel()]
        assert not [word for word in words if str(word)[0] in "=+-@"], path
    assert gx.load(run[1]).subtypes()["sample_id"].str.startswith("=<").all()


@pytest.mark.skipif(not (shutil.which("chromium") or "REQUIRE_BROWSER" in os.environ), reason="needs Chromium")
def test_a_browser_draws_every_figure_and_runs_nothing(run, tmp_path):
    shutil.copy(run[1] / "report.html", tmp_path)
    probe = "const d = frames[0].document; document.body.textContent = "
    probe += "JSON.stringify([d.title, [...d.images].map(i => i.naturalWidth), d.documentElement.scrollWidth])"
    (tmp_path / "probe.html").write_text(f'<iframe width="900" src="report.html" onload="{probe}"></iframe>')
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
    title, widths, page_width = json.loads(Page(done.stdout).text)
    assert title == "Subtype report: supported"
    assert len(widths) == 7
    assert min(widths) > 100
    assert page_width <= 900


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
    result, curves = compare_survival(outcomes, labels)
    groups = [stats.CensoredData.right_censored(time[labels == label], ~event[labels == label]) for label in (0, 1)]
    assert result["log_rank"] == pytest.approx(stats.logrank(*groups).statistic ** 2)
    assert result["subtypes"][1]["low"] < 2 < result["subtypes"][1]["high"]
    curve = curves[curves["subtype"] == 0]
    np.testing.assert_allclose(curve["survival"], stats.ecdf(groups[0]).sf.evaluate(curve["time"]), atol=1e-9)


def test_a_notebook_shows_the_verdict_and_the_main_figure(run):
    page = Page(run[0]._repr_html_())
    assert run[0].summary["sentence"] in page.text
    assert (page.tags.count("svg"), page.tags.count("script")) == (2, 0)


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
    assert "3 subtypes are supported" in printed
    assert len(pd.read_csv(tmp_path / "demo/calls.tsv", sep="\t")) == 100
    assert gx.load(tmp_path / "demo").summary["survival"]["p_value"] < 0.01
