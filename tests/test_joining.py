"""Each sample gets its own row of the sheet, and each value its own names, or the error says why not."""

import contextlib

import anndata
import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
from sklearn.ensemble import RandomForestClassifier

import gpuxspace as gx
from gpuxspace.cohort.features import ABSENT, match_features
from gpuxspace.cohort.labels import diagnose
from tests.cohorts import planted

IDS = {
    "text": lambda n: [f"S{row:02}" for row in range(n)],
    "from 0": lambda n: list(range(n)),
    "from 1": lambda n: list(range(1, n + 1)),
    "beyond float32": lambda n: [100_000_001 + 2 * row for row in range(n)],
    "barcodes": lambda n: [f"TCGA-AB-{row:04}-01" for row in range(n)],
}
HEADINGS = ("sample_id", "RID", "eid", "Patient ID", "SampleID", "tube")
GENES = ("C1", "C3", "C5", "TP53", "BID", "MID1", "platelets")


def stored(frame, rng, stem, kinds):
    """With the row numbers that R or pandas would write, or without."""
    kind, first = rng.choice(kinds), rng.choice([0, 1, -1])
    if first >= 0:
        frame = frame.set_axis(np.arange(len(frame)) + first)
    if kind == "frame":
        return frame
    if kind in ("polars", "arrow"):
        return polars.from_pandas(frame) if kind == "polars" else pyarrow.Table.from_pandas(frame, preserve_index=False)
    path, index = stem.with_suffix(f".{kind}"), bool(first >= 0)
    if kind == "parquet":
        frame.to_parquet(path, index=index)
    elif kind == "xlsx":
        frame.to_excel(path, index=index)
    else:
        frame.to_csv(
            path, sep="," if kind == "csv" else "\t", index=index, index_label=False if kind == "txt" else None
        )
    return path


def random_matrix(truth, heading, rng, stem):
    layout, kinds = (
        rng.choice(["rows", "columns", "long"]),
        ["csv", "tsv", "txt", "parquet", "frame", "polars", "arrow"],
    )
    frame = truth.rename_axis(heading).reset_index()
    if layout == "columns":
        frame = truth.T.rename(columns=str).rename_axis("gene").reset_index()
        if rng.random() < 0.5:
            frame.insert(0, "Class", "Endogenous")
    elif layout == "long":
        frame = frame.melt(heading, var_name="Assay", value_name="NPX").sample(frac=1, random_state=rng)
        frame = frame.reset_index(drop=True).rename(columns={heading: "SampleID"})
    elif rng.random() < 0.5:
        frame.insert(rng.integers(3), "sex", rng.choice(["f", "m"], len(frame)))
    return stored(frame, rng, stem, kinds + ["xlsx"] * (rng.random() < 0.3))


def random_sheet(ids, heading, rng, stem):
    """`owner` says whose row each is. The other columns are decoys, whose values are also ids or genes."""
    sheet = pd.DataFrame({heading: ids, "owner": [f"of {name}" for name in ids]})
    decoys = {"age": rng.integers(1, len(ids), len(ids)), "cluster": rng.choice(GENES[:3], len(ids))}
    if heading != "tube":
        decoys["partner"] = rng.permutation(ids)
    for name in rng.permutation(list(decoys))[: rng.integers(4)]:
        sheet.insert(rng.integers(heading == "tube", sheet.shape[1] + 1), name, decoys[name])
    sheet = sheet.sample(frac=1, random_state=rng)[rng.integers(2) :].reset_index(drop=True)
    if rng.random() < 0.2 and isinstance(ids[0], int):
        sheet[heading] = sheet[heading].astype(float)
    return stored(sheet, rng, stem, ["csv", "tsv", "txt", "parquet", "frame", "polars"]), set(sheet["owner"])


@pytest.mark.parametrize("seed", range(200))
def test_a_layout_drawn_at_random_joins_rightly(seed, tmp_path):
    rng = np.random.default_rng(seed)
    ids = IDS[rng.choice(list(IDS))](int(rng.integers(12, 30)))
    ids = rng.permutation(ids).tolist() if rng.random() < 0.5 else ids
    values = rng.normal(0, 100, (len(ids), len(GENES))).round(rng.choice([0, 2])).astype(np.float32)
    truth, heading = pd.DataFrame(values, ids, rng.permutation(GENES)), str(rng.choice(HEADINGS))
    sheet, owners = random_sheet(ids, heading if rng.random() < 0.7 else "id", rng, tmp_path / "sheet")
    cohort = gx.read(random_matrix(truth, heading, rng, tmp_path / "matrix"), sheet)
    found = pd.DataFrame(cohort.values, cohort.sample_ids, cohort.feature_names)
    assert found.shape == truth.shape
    np.testing.assert_array_equal(found.loc[list(map(str, ids)), truth.columns], values)
    expected = [owner if (owner := f"of {name}") in owners else "none" for name in cohort.sample_ids]
    assert cohort.samples["owner"].fillna("none").tolist() == expected


@pytest.mark.parametrize("seed", range(40))
def test_new_patients_in_a_random_layout_get_the_same_calls(seed, model, tmp_path):
    rng, (found, frame, expected) = np.random.default_rng(seed), model
    some = frame.sample(int(rng.choice([1, 2, 15])), random_state=rng).sample(frac=1, axis=1, random_state=rng)
    calls = found.assign(random_matrix(some, "sample_id", rng, tmp_path / "new")).set_index("sample_id")
    pd.testing.assert_frame_equal(calls.loc[some.index], expected.loc[some.index], check_dtype=False, atol=2e-4)


@pytest.fixture(scope="module")
def model():
    values, is_case, _ = planted(90, 9, effect=4.0)
    frame = pd.DataFrame(values, [f"S{row:02}" for row in range(90)], [f"G{column}" for column in range(9)])
    found, frame = gx.discover(frame, is_case, k=3, null_draws=0, trees=30), frame[is_case].rename_axis("sample_id")
    return found, frame, found.assign(frame).set_index("sample_id")


def test_two_columns_that_join_differently_are_both_named():
    matrix = pd.DataFrame(np.eye(4), list("abcd"), list("wxyz"))
    sheet = pd.DataFrame({"dx": [0, 0, 1, 1], "tumour_id": list("abcd"), "normal_id": list("dcba")})
    with pytest.raises(gx.InputError, match=r"'tumour_id'.*or by.*'normal_id'"):
        gx.read(matrix, sheet)
    assert gx.read(matrix.rename_axis("normal_id"), sheet).samples["dx"].tolist() == [1, 1, 0, 0]


def test_row_numbers_are_no_fallback_for_ids_that_do_not_match():
    matrix = pd.DataFrame({"RID": [1, 2, 3], "g": [0.5, 1.5, 2.5]})
    with pytest.raises(gx.InputError, match="no sample ids in common"):
        gx.read(matrix, pd.DataFrame({"sample_id": list("abc"), "dx": list("xyz")}, [1, 2, 3]))
    numbered = pd.DataFrame({"sample_id": list("abc"), "dx": list("xyz")}, [2, 1, 0])
    with pytest.raises(gx.InputError, match="no sample ids in common"):
        gx.read(matrix[["g"]], numbered)
    assert gx.read(np.eye(3), numbered).samples["dx"].tolist() == list("zyx")
    with pytest.raises(gx.InputError, match="no sample ids in common"):  # It would be off by one.
        gx.read(matrix[["g"]], pd.DataFrame({"id": [1, 2, 3], "dx": list("xyz")}))
    assert gx.read(np.eye(3), pd.DataFrame({"id": [2, 1, 0], "dx": list("xyz")})).samples["dx"].tolist() == list("zyx")


@pytest.mark.parametrize(
    ("header", "first", "ids", "features"),
    [
        ("G0,G1,dx", "{row}.5", "0", ["G0", "G1"]),
        ("G0,G1,dx", "{row}", "0", ["G0", "G1"]),
        ("sex,G1,dx", "f", "0", ["G1"]),
        ("tube,G1,dx", "10{row:02}", "1000", ["G1"]),
        (",eid,G1,dx", "{row},7{shuffled}", "70", ["G1"]),
        ("patient,sample,G1,dx", "p{pair},t{row}", "t0", ["G1"]),
    ],
)
def test_without_a_sheet_only_ids_become_ids(tmp_path, header, first, ids, features):
    rows = (first.format(row=row, shuffled=5 * row % 12, pair=row // 2) + f",0.{row % 5},x" for row in range(12))
    (tmp_path / "m.csv").write_text("\n".join([header, *rows]))
    cohort = gx.read(tmp_path / "m.csv", label="dx")
    assert (cohort.sample_ids[0], list(cohort.feature_names)) == (ids, features)


def test_a_first_column_that_may_be_ids_or_a_measurement_is_asked_about(tmp_path):
    (tmp_path / "m.csv").write_text("platelets,crp,dx\n310,0.5,a\n122,1.5,b\n250,0.2,a\n")
    with pytest.raises(gx.InputError, match="'platelets', may be the sample ids or a measurement"):
        gx.read(tmp_path / "m.csv", label="dx")


def test_r_with_an_empty_last_column_and_a_two_column_file(tmp_path):
    (tmp_path / "m.tsv").write_text("G0\tG1\tG2\ns1\t1\t2\t\ns2\t3\t4\t\n")
    (tmp_path / "s.csv").write_text(',dx\ns2,"two\nlines"\ns1,x\n')
    cohort = gx.read(tmp_path / "m.tsv", tmp_path / "s.csv")
    np.testing.assert_array_equal(cohort.values, [[1, 2, np.nan], [3, 4, np.nan]])
    assert (list(cohort.feature_names), list(cohort.samples["dx"])) == (["G0", "G1", "G2"], ["x", "two\nlines"])


@pytest.fixture
def named():
    values, is_case, _ = planted(60, 9, effect=4.0)
    ids = [f"S{row:02}" for row in range(60)]
    return pd.DataFrame(values, ids, [f"G{column}" for column in range(9)]), pd.Series(is_case, ids, name="ill")


def cases_of(*arguments, **options):
    return gx.discover(*arguments, k=2, null_draws=0, trees=5, **options).subtypes()["sample_id"].tolist()


def test_a_series_is_joined_by_id_even_if_one_differs(named):
    frame, ill = named
    expected = frame.index[ill].tolist()
    assert cases_of(frame, ill.sort_values().rename({expected[0]: "other"})) == expected[1:]
    assert cases_of(frame, ill.sort_values().to_frame()) == expected
    assert (
        cases_of(frame.rename_axis("sample_id").reset_index()[::-1], ill.reset_index(drop=True)[::-1]) == expected[::-1]
    )
    with pytest.raises(gx.InputError, match=r"none of the sample ids.*to_numpy"):
        cases_of(frame, ill.rename("x{}".format))
    with pytest.raises(gx.InputError, match="by number or by position"):
        cases_of(frame.reset_index(drop=True), ill.reset_index(drop=True).sort_values())
    fitted = (gx.ExplanationSpace(5).fit(frame, y).transform(frame) for y in (ill, ill.sort_values()))
    np.testing.assert_array_equal(*fitted)


@pytest.mark.parametrize("seed", range(30))
def test_a_series_after_sorting_and_filtering_is_matched_rightly_or_refused(named, seed):
    """Numbers for ids meet the row numbers that pandas keeps."""
    rng, frame = np.random.default_rng(seed), named[0].assign(ill=named[1]).reset_index(drop=True)
    frame.insert(0, "RID", rng.permutation(60) + rng.choice([0, 1, 5]))
    frame = frame.sample(rng.choice([50, 60]), random_state=rng) if seed % 3 else frame
    matrix, expected = frame.drop(columns="ill"), frame["RID"][frame["ill"]].astype(str).tolist()
    assert cases_of(matrix, frame["ill"]) == expected
    assert cases_of(matrix, frame.set_index("RID")["ill"].sort_values()) == expected
    with pytest.raises(gx.InputError, match="by number or by position"):
        cases_of(matrix, frame["ill"].sort_values())
    if len(frame) == 50:  # Values that were scaled or copied have lost their index.
        positions = np.flatnonzero(frame["ill"]).astype(str).tolist()
        assert cases_of(pd.DataFrame(matrix.to_numpy()[:, 1:]), frame["ill"]) == positions
    with contextlib.suppress(gx.InputError):
        assert cases_of(matrix.set_index("RID"), frame["ill"]) == expected


def test_a_sheet_beside_a_cohort_is_joined_and_two_labels_are_refused(named):
    frame, ill = named
    cohort, flipped = gx.read(frame, ill.to_frame()), (~ill).to_frame()[::-1]
    assert cases_of(cohort, label="ill", samples=flipped) == frame.index[~ill].tolist()
    with pytest.raises(gx.InputError, match="as is_case, or as label"):
        cases_of(cohort, ~ill, label="ill")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", [anndata.AnnData, polars.from_pandas, pyarrow.Table.from_pandas])
def test_every_kind_of_frame_keeps_its_feature_names(named, form):
    frame, ill = named[0].reset_index(drop=True), named[1].to_numpy()
    forest, backwards = RandomForestClassifier(5, random_state=0).fit(frame, ill), form(frame.iloc[:, ::-1])
    np.testing.assert_array_equal(gx.explain(forest, backwards).values, gx.explain(forest, frame).values)
    found = gx.discover(backwards, ill, k=2, null_draws=0, trees=5)
    assert set(found.markers()["feature"]) == set(frame.columns)
    assert found.assign(frame)["subtype"].tolist() == found.assign(backwards)["subtype"].tolist()
    with pytest.raises(ValueError, match="same order"):
        gx.ExplanationSpace(5).fit(frame, ill).transform(backwards)


def test_an_array_in_a_file_needs_the_models_width(model, tmp_path):
    found, frame, expected = model
    np.save(tmp_path / "right.npy", frame.to_numpy())
    assert found.assign(tmp_path / "right.npy")["subtype"].tolist() == expected["subtype"].tolist()
    np.save(tmp_path / "wide.npy", np.pad(frame.to_numpy(), ((0, 0), (1, 0))))
    with pytest.raises(gx.InputError, match="model's 9 features, not 10"):
        found.assign(tmp_path / "wide.npy")


def test_repeated_features_are_not_matched_by_an_order_that_has_changed():
    wanted = np.array(["A", "B", "A#2", "C"], object)
    assert match_features(wanted, wanted).tolist() == [0, 1, 2, 3]
    assert match_features(wanted, np.array(["C", "A", "B", "A#2"], object)).tolist() == [ABSENT, 2, ABSENT, 0]
    assert match_features(wanted, np.array(["A", "B", "C"], object)).tolist() == [ABSENT, 1, ABSENT, 2]


def test_unknown_and_pooled_labels_are_never_controls():
    labels = ["Tumor", "Tumor, Tumor", "Normal", "Normal, Normal", "Tumor, Normal", "Not Reported", "unknown", "-"]
    found = diagnose(labels, 8, "tumor")
    assert (found.rows.tolist(), found.is_case.tolist()) == ([0, 1, 2, 3], [True, True, False, False])
    assert found.left_out == {"no label": 3, "neither case nor control": 1}
    assert diagnose(labels, 8, "tumor", "Unknown").rows.tolist() == [0, 1, 6]
    assert diagnose(["+", "-"], 2, "+").is_case.tolist() == [True, False]


def test_geos_characteristics_keep_their_names_and_follow_their_accessions(tmp_path):
    (path := tmp_path / "series.txt").write_text(
        "!Sample_geo_accession\tGSM1\tGSM2\n!Sample_status\tPublic\tPublic\n"
        "!Sample_characteristics_ch1\tstatus: case\tstatus: control\n"
        "!series_matrix_table_begin\nID_REF\tGSM2\tGSM1\ng\t1\t2\n!series_matrix_table_end\n"
    )
    for cohort in (gx.read(path), gx.read(pd.DataFrame({"g": [0.5, 1]}, ["GSM2", "GSM1"]), path)):
        assert cohort.samples[["status", "Sample_status"]].to_numpy().tolist() == [
            ["control", "Public"],
            ["case", "Public"],
        ]
