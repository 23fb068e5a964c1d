"""Formats that are not one table of text."""

import gzip

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import rdata
import scipy.io
import scipy.sparse

import gpuxspace as gx

COUNTS = np.array([[1, 0, 2, 9], [0, 3, 0, 9], [4, 0, 5, 9]])
CELLS, SYMBOLS, KINDS = ["AAAC-1", "AAAG-1", "AAAT-1"], ["TP53", "MYC", "EGFR", "CD3"], ["Gene Expression"] * 3
FRAME = pd.DataFrame(np.arange(12).reshape(3, 4) + 0.5, CELLS, SYMBOLS)
SHEET = pd.DataFrame({"id": CELLS[::-1], "dx": list("xyz")})


def assert_is(cohort, values, names):
    np.testing.assert_array_equal(cohort.values[:], values)
    assert (list(cohort.sample_ids), list(cohort.feature_names)) == (CELLS, names)


@pytest.mark.parametrize("prefix", ["", "GSM1_"])
def test_a_10x_folder(tmp_path, prefix):
    with gzip.open(tmp_path / f"{prefix}matrix.mtx.gz", "wb") as file:
        scipy.io.mmwrite(file, scipy.sparse.coo_array(COUNTS.T))
    with pytest.raises(gx.InputError, match=r"Matrix Market.*features\.tsv"):
        gx.read(tmp_path)
    features = pd.DataFrame({"id": list("abcd"), "name": SYMBOLS, "kind": [*KINDS, "Antibody Capture"]})
    features.to_csv(tmp_path / f"{prefix}features.tsv.gz", sep="\t", header=False, index=False)
    (tmp_path / f"{prefix}barcodes.tsv").write_text("\n".join(CELLS))
    for path in (tmp_path, tmp_path / f"{prefix}matrix.mtx.gz"):
        assert_is(cohort := gx.read(path, SHEET), COUNTS[:, :3], SYMBOLS[:3])
    assert "Antibody Capture" in cohort.notes[0]
    (tmp_path / f"{prefix}barcodes.tsv").write_text("\n".join(CELLS[1:]))
    with pytest.raises(gx.InputError, match="4 × 3, but comes with 4 features and 2 barcodes"):
        gx.read(tmp_path)


@pytest.mark.parametrize("names", [("matrix", "features/id", "features/name"), ("GRCh38", "genes", "gene_names")])
def test_a_10x_file(tmp_path, names):
    sparse = scipy.sparse.csc_array(COUNTS.T)
    parts = {"data": sparse.data, "indices": sparse.indices, "indptr": sparse.indptr, "shape": sparse.shape}
    words = {"barcodes": CELLS, names[1]: list("abcd"), names[2]: SYMBOLS}
    with h5py.File(tmp_path / "counts.h5", "w") as file:
        for name, content in (parts | {name: np.array(each, "S") for name, each in words.items()}).items():
            file[f"{names[0]}/{name}"] = content
    assert_is(gx.read(tmp_path / "counts.h5"), COUNTS, SYMBOLS)


def test_rds_files(tmp_path):
    rdata.write_rds(tmp_path / "m.rds", FRAME.T.set_axis(FRAME.columns.astype(object)))  # It refuses pandas 3's str.
    rdata.write_rds(tmp_path / "s.RDS", SHEET.astype(object))
    assert_is(cohort := gx.read(tmp_path / "m.rds", tmp_path / "s.RDS"), FRAME, SYMBOLS)
    assert list(cohort.samples["dx"]) == list("zyx")
    # R: saveRDS(matrix(c(1L, NA, 3L, 4L), 2, dimnames = list(c("g1", "g2"), c("a", "b"))), version = 2, ascii = TRUE)
    words = "A 2 262658 131840 525 4 1 NA 3 4 1026 1 262153 3 dim 13 2 2 2 1026 1 262153 8 dimnames 19 2 "
    words += "16 2 262153 2 g1 262153 2 g2 16 2 262153 1 a 262153 1 b 254 "
    (tmp_path / "m.rds").write_text(words.replace(" ", "\n"))
    cohort = gx.read(tmp_path / "m.rds", samples_in="columns")
    np.testing.assert_array_equal(cohort.values, [[1, np.nan], [3, 4]])
    assert (list(cohort.sample_ids), list(cohort.feature_names)) == (["a", "b"], ["g1", "g2"])
    rdata.write_rds(tmp_path / "m.rds", np.arange(3.0))
    with pytest.raises(gx.InputError, match="RDS file, but holds neither a data frame nor a matrix"):
        gx.read(tmp_path / "m.rds")


def workbook(path, **frames):
    with pd.ExcelWriter(path) as writer:
        for name, frame in frames.items():
            frame.to_excel(writer, sheet_name=name, index=frame.index.dtype != np.int64)
    return path


def test_the_worksheet_that_fits_is_read_and_a_choice_is_asked_for(tmp_path):
    cover = pd.DataFrame({"item": ["version"], "value": [2]})
    book = workbook(tmp_path / "all.xlsx", About=cover, patients=SHEET.assign(age=[30, 40, 50]), values=FRAME)
    assert_is(cohort := gx.read(book, book, label="dx"), FRAME, SYMBOLS)
    assert cohort.notes[:2] == ("the matrix is the worksheet 'values'", "the sheet is the worksheet 'patients'")
    book = workbook(tmp_path / "two.xlsx", About=cover, raw=FRAME * 2, logged=FRAME)
    with pytest.raises(gx.InputError, match="several worksheets fit: 'raw', 'logged'"):
        gx.read(book, SHEET)
    assert_is(gx.read(f"{book}#logged", SHEET), FRAME, SYMBOLS)
    with pytest.raises(gx.InputError, match="no worksheet 'other'; it has 'About', 'raw', 'logged'"):
        gx.read(f"{book}#other")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", ["object", "h5ad", "zarr"])
def test_an_anndata_layer(cli, tmp_path, form):
    data = anndata.AnnData(FRAME, layers={"counts": scipy.sparse.csr_matrix(COUNTS), "dense": COUNTS * 2.0})
    if form != "object":
        with anndata.settings.override(allow_write_nullable_strings=True):
            getattr(data, f"write_{form}")(data := tmp_path / f"m.{form}")
        cli("convert", data, "--layer", "dense", "-o", tmp_path / "converted.zarr")
        assert_is(gx.read(tmp_path / "converted.zarr"), COUNTS * 2, SYMBOLS)
    assert_is(gx.read(data, layer="counts"), COUNTS, SYMBOLS)
    with pytest.raises(gx.InputError, match=r"no layer 'raw'; --layer can be .*'counts'"):
        gx.read(data, layer="raw")
    with pytest.raises(gx.InputError, match="not AnnData"):
        gx.read(FRAME, layer="counts")


def test_an_h5ad_from_before_anndata_0_7(tmp_path):
    with h5py.File(tmp_path / "old.h5ad", "w") as file:
        file["X"] = FRAME.to_numpy(np.float32)
        file["obs"], file["var"] = (np.array([(name,) for name in names], [("index", "S9")]) for names in FRAME.axes)
    assert_is(gx.read(tmp_path / "old.h5ad"), FRAME, SYMBOLS)


@pytest.mark.parametrize(("name", "kind"), [("m.sav", "SPSS"), ("m.xls", "Excel 97"), ("m.tar.gz", "an archive")])
def test_a_format_that_is_not_read_is_named_but_text_with_its_ending_is_read(tmp_path, name, kind):
    (tmp_path / name).write_bytes(b"\xd0\xcf\x11\xe0\0\0")
    for arguments in ((tmp_path / name,), (FRAME, tmp_path / name)):
        with pytest.raises(gx.InputError, match=kind):
            gx.read(*arguments)
    (tmp_path / name).write_text(FRAME.to_csv())
    assert_is(gx.read(tmp_path / name, SHEET), FRAME, SYMBOLS)


def test_a_long_table_keeps_its_labels_and_parts_an_assay_on_two_panels():
    rows = [(cell, dx, "IL6", f"OID{at}", at + 0.5) for cell, dx in zip(CELLS, "aab", strict=True) for at in (1, 2)]
    long = pd.DataFrame(rows, columns=["SampleID", "dx", "Assay", "OlinkID", "NPX"])
    assert_is(cohort := gx.read(long), [[1.5, 2.5]] * 3, ["IL6 OID1", "IL6 OID2"])
    assert list(cohort.samples["dx"]) == list("aab")
    with pytest.raises(gx.InputError, match="several values of 'IL6 OID1' for the sample 'AAAC-1'"):
        gx.read(pd.concat([long, long[:1]], ignore_index=True))
    with pytest.raises(gx.InputError, match=r"long table.*any of 'first', 'second'"):
        gx.read(long.rename(columns={"NPX": "first"}).assign(second=1.5))


def test_paired_samples_are_no_long_table():
    pairs = {"patient_id": list("ppqq"), "marker": ["high", "low"] * 2, "count": [1.5, 2, 3, 4], "age": 50.5}
    cohort = gx.read(pd.DataFrame(pairs, list("abcd")))
    assert (list(cohort.sample_ids), list(cohort.feature_names)) == (list("abcd"), ["count", "age"])
