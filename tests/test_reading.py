"""Each kind of file that users have, written small."""

import bz2
import gzip
import lzma

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from xopen import xopen

import gpuxspace as gx
from gpuxspace.io import parsing

CLEAN = "gene\ts1\ts2\ts3\ng1\t1.5\t2\tNA\ng2\t-4.25\t0\t6000\n"
VALUES = [[1.5, -4.25], [2, 0], [np.nan, 6000]]
SHEET = pd.DataFrame({"id": ["s3", "s1", "s2"], "status": ["c", "a", "b"]})


@pytest.fixture
def write(tmp_path):
    def file(content, name="matrix.txt"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return file


def assert_clean(cohort):
    np.testing.assert_array_equal(cohort.values[:], np.array(VALUES, np.float32))
    assert list(cohort.sample_ids) == ["s1", "s2", "s3"]
    assert list(cohort.feature_names) == ["g1", "g2"]


SPELLINGS = {
    "gzip without its extension": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "commas and spaces": CLEAN.replace("\t", ", "),
    "semicolons and decimal commas": CLEAN.replace("\t", ";").replace(".", ","),
    "quoted decimal commas": 'gene,s1,s2,s3\ng1,"1,5",2,\ng2,"-4,25",0,6000\n',
    "a title": "Expression, normalised; May 2024\n\n" + CLEAN,
    "a padded title": "Expression\t\t\t\n\t\t\t\n" + CLEAN,
    "comments": "# made by a script\n" + CLEAN + "# the end\n",
    "a commented header": "#" + CLEAN,
    "empty rows": CLEAN.replace("\ng2", "\n\n\t\t\t\n \ng2") + "\t\t\t\n\n",
    "a delimiter after each line": CLEAN.replace("\n", "\t\n"),
    "a delimiter after each row": CLEAN.replace("NA\n", "NA\t\n").replace("6000\n", "6000\t\n"),
    "a total": CLEAN + "Total\t-2.75\t2\t6000\n",
    "R": '"s1" "s2" "s3"\n"g1" 1.5 2 NA\n"g2" -4.25 0 6e+03\n',
    "R without quotes": CLEAN.removeprefix("gene\t"),
    "cBioPortal": "Hugo_Symbol\tEntrez_Gene_Id\ts1\ts2\ts3\ng1\t  7157\t1.5\t2\tnull\ng2\t\t-4.25\t0\t6000\n",
    "featureCounts": '# Program:featureCounts; Command:"a" "b"\nGeneid\tChr\tStart\tEnd\tStrand\tLength\ts1\ts2\ts3\n'
    "g1\t22\t5\t9\t-\t113\t1.5\t2\tNA\ng2\t22;X\t1;5\t3;9\t+;+\t54\t-4.25\t0\t6000\n",
    "HTSeq": CLEAN + "__no_feature\t9\t9\t9\nN_unmapped\t1\t1\t1\n",
    "GCT 1.2": "#1.2\t\t\n2\t3\t\nName\tDescription\ts1\ts2\ts3\ng1\t7\t1.5\t2\t\ng2\t8\t-4.25\t0\t6000\n",
    "GCT 1.3": "#1.3\n2\t3\t2\t2\nid\tpr_id\tsymbol\ts1\ts2\ts3\ndose\tna\tna\t1\t2\t3\ncell\tna\tna\ta\tb\tc\n"
    "g1\t1\tA\t1.5\t2\tNaN\ng2\t2\tB\t-4.25\t0\t6000\n",
    "samples in rows": "name,g1,note,g2\ns1,1.5,x,-4.25\ns2,2,y,0\ns3,#N/A,z,6000\n",
    "the ids in a later column": "g1,name,g2\n1.5,s1,-4.25\n2,s2,0\nNA,s3,6000\n",
    "names last": "s1,s2,s3,gene\n1.5,2,NA,g1\n-4.25,0,6000,g2\n",
    "a class before the names": "Class,Name,s1,s2,s3\nA,g1,1.5,2,\nA,g2,-4.25,0,6000\n",
    "row numbers before the names": ",gene_id,s1,s2,s3\n1,g1,1.5,2,\n2,g2,-4.25,0,6000\n",
    "a column after each sample's": "id,s1,Call,s2,Call,s3,Call\ng1,1.5,0,2,0,,0\ng2,-4.25,0,0,1,6000,0\n",
    "a word in a column that is no sample": "id,peptides,s1,s2,s3\ng1,3;1,1.5,2,\ng2,2,-4.25,0,6000\n",
    "a line break in a cell": 'gene,about,s1,s2,s3\ng1,"two\nlines",1.5,2,\ng2,one,-4.25,0,6000\n',
    "CMap's missing value": "#1.3\n2\t3\t0\t0\nid\ts1\ts2\ts3\ng1\t1.5\t2\t-666\ng2\t-4.25\t0\t6000\n",
    "GCT with hundreds of annotations": "#1.3\n2\t3\t0\t700\nid\ts1\ts2\ts3\n"
    + "".join(f"a{row}\t1\tx\t-666\n" for row in range(700))
    + CLEAN.partition("\n")[2],
    "Olink, wide": "study;v1;;\nNPX data;;;\nPanel;One;One;One\nAssay;g1;g2;QC\nOlinkID;OID00001;OID00002;\n;;;\n"
    "s1;1.5;-4.25;Pass\ns2;2;0;Pass\ns3;;6000;Warning\n;;;\nLOD;1;1;\nMissing Data freq.;2%;0%;\n",
    "Olink, long": "SampleID;OlinkID;Assay;MissingFreq;LOD;NPX\ns1;OID1;g1;1%;0.1;1.5\ns1;OID2;g2;0%;0.2;-4.25\n"
    "CONTROL;OID1;g1;1%;0.1;7\nCONTROL;OID1;g1;1%;0.1;8\ns2;OID2;g2;0%;0.2;0\ns2;OID1;g1;1%;0.1;2\ns3;OID2;g2;0%;0.2;6000\n",
    "row numbers before the ids": ",name,g1,g2\n0,s1,1.5,-4.25\n1,s2,2,0\n2,s3,,6000\n",
}


@pytest.mark.parametrize("kind", SPELLINGS)
def test_reads_like_the_clean_file(write, kind):
    cohort = gx.read(write(SPELLINGS[kind]), SHEET)
    assert_clean(cohort)
    assert list(cohort.samples["status"]) == ["a", "b", "c"]


GEO = (
    '!Series_title\t"A, b"\n\n!Sample_title\t"x"\t"y"\t"z"\n'
    '!Sample_characteristics_ch1\t"Tissue: T"\t"age: 5"\t"Tissue: N"\n'
    '!Sample_characteristics_ch1\t"age: 7"\t"Tissue: N"\t""\n!series_matrix_table_begin\n"ID_REF"\t"s1"\t"s2"\t"s3"\n{}'
    "!series_matrix_table_end\n"
)


def test_a_geo_series_carries_its_own_sheet(write):
    cohort = gx.read(write(GEO.format(CLEAN.partition("\n")[2])))
    assert_clean(cohort)
    assert list(cohort.samples["Tissue"]) == ["T", "N", "N"]
    with pytest.raises(gx.InputError, match="table is empty"):
        gx.read(write(GEO.format("")))


def test_a_gdc_download(write, tmp_path):
    header = "# gene-model: v36\ngene_id\tgene_name\tgene_type\tunstranded\tstranded_first\ttpm_unstranded\n"
    header += "N_unmapped\t\t\t9\t9\t\n"
    rows = ["File ID\tFile Name\tSample ID\tTissue Type"]
    for number, sample in enumerate(["T-01A", "N-11A", "T-01A", "lost"]):
        rows.append(f"id{number}\tf{number}.augmented_star_gene_counts.tsv\t{sample}\t{sample[0]}")
        if sample != "lost":
            content = f"{header}E1.5\tA\tcoding\t{number + 1}\t0\t0.5\nE2.1\tB\tcoding\t7\t0\t0.5\n"
            write(content, f"gdc/id{number}/f{number}.augmented_star_gene_counts.tsv")
    cohort = gx.read(tmp_path / "gdc", write("\n".join(rows), "sheet.tsv"))
    assert cohort.values.tolist() == [[1, 7], [2, 7]]
    assert (list(cohort.feature_names), list(cohort.samples["Tissue Type"])) == (["E1.5", "E2.1"], ["T", "N"])
    assert cohort.symbols.tolist() == ["A", "B"]
    assert "1 of the sheet's files" in cohort.notes[0]
    assert "'T-01A'" in cohort.notes[1]


def as_anndata(frame, kind=np.asarray):
    names = (pd.DataFrame(index=pd.Index(axis, dtype=object)) for axis in frame.axes)
    return anndata.AnnData(kind(frame.to_numpy()), *names)


def saved(data, method, path, **options):
    with anndata.settings.override(allow_write_nullable_strings=True):
        getattr(data, method)(path, **options)
    return path


FORMS = {
    "tsv.gz": lambda frame, folder: saved(frame.T, "to_csv", folder / "m.tsv.gz", sep="\t"),
    "csv": lambda frame, folder: saved(frame, "to_csv", folder / "m.csv", na_rep="NA"),
    "European csv": lambda frame, folder: saved(
        frame, "to_csv", folder / "m.csv", sep=";", decimal=",", encoding="utf-8-sig"
    ),
    "R": lambda frame, folder: saved(
        frame.T, "to_csv", folder / "m.txt", sep=" ", index_label=False, na_rep="NA", quoting=2
    ),
    "xlsx": lambda frame, folder: saved(frame, "to_excel", folder / "m.xlsx"),
    "Parquet": lambda frame, folder: saved(frame.T, "to_parquet", folder / "m.parquet"),
    "Parquet with an id column": lambda frame, folder: saved(frame.reset_index(), "to_parquet", folder / "m.parquet"),
    "h5ad": lambda frame, folder: saved(as_anndata(frame), "write_h5ad", folder / "m.h5ad"),
    "sparse h5ad": lambda frame, folder: saved(
        as_anndata(frame, scipy.sparse.csc_matrix), "write_h5ad", folder / "m.h5ad"
    ),
    "Zarr": lambda frame, folder: saved(as_anndata(frame), "write_zarr", folder / "m.zarr"),
    "sparse Zarr": lambda frame, folder: saved(
        as_anndata(frame, scipy.sparse.csr_matrix), "write_zarr", folder / "m.zarr"
    ),
    "DataFrame": lambda frame, folder: frame.T,
    "AnnData": lambda frame, folder: as_anndata(frame, scipy.sparse.csr_array),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("form", FORMS)
def test_any_small_cohort_reads_back_equal(form, seed, tmp_path, monkeypatch):
    monkeypatch.setattr(parsing, "_MAX_BLOCK", 1 << 21 if seed % 2 else 64)
    rng = np.random.default_rng(seed)
    n, p = rng.integers(3, 9), rng.choice([2, 3, 8, 250])
    ids = list(rng.permutation(["007", "1e5", "7", "a b", "é-1", "x,y", "1.50", "+1", "S;2"])[:n])
    names = [f"{rng.choice(['HLA-', 'p[+80]', 'μ', 'a b', '5′'])}{column}" for column in range(p)]
    values = (rng.standard_normal((n, p)) * 10.0 ** rng.integers(-6, 7, p)).astype(np.float32)
    values[rng.random((n, p)) < 0.2] = rng.choice([0, np.nan])
    sheet = pd.DataFrame({"status": rng.choice(["a", "b"], n), "id": ids})
    method, name = (("to_csv", "s.csv"), ("to_excel", "s.xlsx"), ("to_parquet", "s.parquet"))[seed % 3]
    cohort = gx.read(
        FORMS[form](pd.DataFrame(values, ids, names), tmp_path),
        saved(sheet[::-1], method, tmp_path / name, index=False),
    )
    np.testing.assert_array_equal(cohort.values[:], values)
    assert (list(cohort.sample_ids), list(cohort.feature_names)) == (ids, names)
    assert list(cohort.samples["status"]) == list(sheet["status"])


def test_orientation_never_comes_from_shape(write):
    path = write("x\ta\tb\nc\t1\t2\nd\t3\t4\ne\t5\t6\n")
    with pytest.raises(gx.InputError, match="--samples-in"):
        gx.read(path)
    assert gx.read(path, samples_in="columns").values.shape == (2, 3)
    with pytest.raises(gx.InputError, match="both the rows and the columns"):
        gx.read(write("x,1,2,3\n1,0,0,0\n2,0,0,0\n3,0,0,0\n"), pd.DataFrame({"id": [1, 2, 3]}))
    assert gx.read(write("sample\tTCGA-AA-0001-01\tTCGA-AA-0002-01\nTP53\t1\t2\n")).values.shape == (2, 1)
    assert gx.read(write("Measure:volume\tLeft\tRight\nbert\t1\t2\n")).values.shape == (1, 2)


@pytest.mark.parametrize("labels", ["1,0,1,0", "-1,1,-1,1", "Ill, well,ILL ,Well"])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_label_in_the_matrix_settles_it_and_is_no_feature(write, labels, transposed):
    ids, numbers = [f"s{row}" for row in range(20)], [str(row) for row in range(20)]
    rows = [["x", *ids], ["dx", *labels.split(",") * 5], ["f1", *numbers], ["f2", *numbers[::-1]]]
    path = write("\n".join(map(",".join, zip(*rows, strict=True) if transposed else rows)))
    found = gx.discover(path, label="dx", case=labels.split(",")[0].lower(), k=2, null_draws=0)
    assert list(found.subtypes()["sample_id"]) == ids[::2]
    assert set(found.markers()["feature"]) == {"f1", "f2"}


def test_unlabelled_samples_are_left_out_and_counted():
    frame = pd.DataFrame(np.random.default_rng(0).random((22, 3)), list("abcdefghijklmnopqrstuv"))
    labels = [*["T.", "t ", "Ｔ"] * 4, *"NNNNNN", "", "NA", "other", "N"]
    sheet = pd.DataFrame({"id": [*frame.index[:-1], "z"], "dx": labels})
    about = gx.discover(gx.read(frame, sheet), label="DX", case="t", control="n", k=2, null_draws=0).summary["cohort"]
    assert (about["cases"], about["controls"]) == (12, 6)
    assert about["left_out"] == {"no label": 3, "neither case nor control": 1}


def test_labels_taken_from_the_frame_are_no_feature():
    frame = pd.DataFrame(np.random.default_rng(0).random((20, 2)), columns=["a", "b"]).assign(ill=[0, 1] * 10)
    assert set(gx.discover(frame, frame["ill"], k=2, null_draws=0).markers()["feature"]) == {"a", "b"}


def test_a_series_of_labels_is_matched_by_id():
    frame = pd.DataFrame(np.random.default_rng(0).random((15, 3)), list("abcdefghijklmno"))
    labels = pd.Series(np.arange(15) < 10, frame.index[::-1])
    assert list(gx.discover(frame, labels, k=2, null_draws=0).subtypes()["sample_id"]) == list("fghijklmno")


def joined(ids, sheet):
    cohort = gx.read(pd.DataFrame(np.eye(len(ids)), ids), pd.DataFrame(sheet), samples_in="rows")
    return list(cohort.samples["dx"].fillna("-"))


def test_tcga_barcodes_match_across_lengths_and_never_merge_tumour_with_normal():
    ids = ["TCGA.AA.0001.01A.11R.A41I.07", "TCGA.AA.0001.11A.11R.A41I.07", "TCGA.AA.0002.06A"]
    patients = ["TCGA-AA-0001", "TCGA-AA-0001", "TCGA-AA-0002"]
    samples = ["TCGA-AA-0001-11", "TCGA-AA-0001-01", "TCGA-AA-0002-01"]
    assert joined(ids, {"patient": patients, "sample": samples, "dx": ["normal", "tumour", "primary"]}) == [
        "tumour",
        "normal",
        "-",
    ]
    assert joined(ids, {"patient": patients[1:], "dx": ["LumA", "Basal"]}) == ["LumA", "-", "Basal"]
    with pytest.raises(gx.InputError, match=r"several of its rows.*TCGA-AA-0001"):
        joined(patients[1:], {"sample": samples, "dx": ["normal", "tumour", "primary"]})


def test_ids_match_through_rs_renaming_and_bam_paths_but_not_as_numbers():
    assert joined(["X1.a", "/data/run/b_2.bam", "7"], {"id": ["1-a", "b_2", "007"], "dx": list("xyz")}) == [
        "x",
        "y",
        "-",
    ]


def test_a_sheets_numbers_are_numbers_and_its_codes_stay_text(write):
    samples = gx.read(
        write(CLEAN), write("id,age,code,dose\ns1,61.5,007,1.1\ns2,,8,1.10\ns3,40,9,2\n", "s.csv")
    ).samples
    assert samples["age"].sum() == 101.5
    assert (samples["code"].iloc[0], samples["dose"].iloc[1]) == ("007", "1.10")


def test_a_cbioportal_sheet(write):
    sheet = write(
        "#Patient\tSample\tKind\n#STRING\tSTRING\tSTRING\nPATIENT_ID\tSAMPLE_ID\tKIND\n"
        "p\ts2\t[Not Available]\np\ts1\t007\n",
        "s.txt",
    )
    assert list(gx.read(write(CLEAN), sheet).samples["KIND"].fillna("-")) == ["007", "-", "-"]


def test_repeated_genes_are_kept_apart_and_repeated_samples_refused(write):
    assert list(gx.read(write(CLEAN.replace("g2", "g1"))).feature_names) == ["g1", "g1#2"]
    with pytest.raises(gx.InputError, match="repeated: 's1'"):
        gx.read(write(CLEAN.replace("s2", "s1")))
    with pytest.raises(gx.InputError, match=r"repeated.*'s1'"):
        gx.read(write(CLEAN), pd.concat([SHEET, pd.DataFrame({"id": ["s1"], "status": ["z"]})], ignore_index=True))


LONG = CLEAN + "".join(f"h{row}\t1\t2\t3\n" for row in range(3000))


@pytest.mark.parametrize("padding", ["{}", " {}", "{} ", " {} "])
def test_every_spelling_of_missing_reads_late_in_a_file(write, padding, monkeypatch):
    monkeypatch.setattr(parsing, "_MAX_BLOCK", 1)
    late = "".join(f"{row}\t1\t{padding.format(word)}\t3\n" for row, word in enumerate(sorted(parsing.MISSING_CELLS)))
    values = gx.read(write(LONG[: LONG.index("h300\t")] + late), SHEET).values[:, 302:]
    np.testing.assert_array_equal(values, np.repeat([[1], [np.nan], [3]], len(parsing.MISSING_CELLS), axis=1))


FAULTS = {
    "truncated": (gzip.compress(LONG.encode())[:-200], "matrix.txt is truncated"),
    "short row": (LONG + "bad\t1\t2\n", r"line 3004 \(row 'bad'\) has 3 fields, but the header has 4"),
    "long early row": (CLEAN + "bad\t1\t2\t3\t4\n", r"line 4 \(row 'bad'\) has 5 fields"),
    "word": (LONG + "bad\t1\toops\t3\n", r"line 3004 \(row 'bad'\), column 's2': 'oops' is not a number"),
    "early word": (CLEAN.replace("6000", "<LOD"), r"'s3'"),
    "infinity": (CLEAN.replace("6000", "-Inf"), r"line 3 \(row 'g2'\), column 's3': '-Inf' is infinite"),
    "too large": (CLEAN.replace("6000", "1e300"), "too large for float32"),
    "thousands": (CLEAN.replace("6000", "6,000"), "'6,000' is not a number with '.'"),
    "thousands or decimals": ("gene\ts1\ts2\ng1\t1,234\t5\n", "may be a decimal mark or separate thousands"),
    "Latin-1": (CLEAN.replace("g1", "é").encode("latin-1"), "not UTF-8"),
    "UTF-16": (CLEAN.encode("utf-16"), "not UTF-8"),
    "empty": ("", "is empty"),
    "header only": (CLEAN.partition("\n")[0], "table is empty"),
    "short GCT": (SPELLINGS["GCT 1.2"].replace("2\t3\t", "5\t3\t"), "declares 5 × 3"),
    "no header": ("s1,1.5,2\ns2,3,4\ns3,5,6\n", "has no header"),
    "short header, empty last column": ("TP53\tEGFR\tMYC\ns1\t1\t2\t\ns2\t3\t4\t\n", "Either 'TP53' heads the row"),
    "no feature names": ("s1,s2,s3\n1.5,2,3\n4,5,6\n", "names its samples but not its features"),
    "a column of bounds": ("id,g1,g2\n" + "".join(f"h{row},1,\n" for row in range(300)) + "s1,1,<5\ns2,2,<5\n", "'<5'"),
    "no id": (CLEAN.replace("s2", ""), "sample 2 has values but no id"),
    "other ids": (CLEAN.replace("s", "t"), "no sample ids in common"),
}


@pytest.mark.parametrize("kind", FAULTS)
def test_a_fault_is_named(write, kind):
    with pytest.raises(gx.InputError, match=FAULTS[kind][1]) as caught:
        gx.read(write(FAULTS[kind][0]), SHEET)
    assert "matrix.txt" in str(caught.value)


@pytest.mark.parametrize("name", ["m.parquet", "m.h5ad", "m.xlsx", "m.npy"])
def test_a_damaged_binary_file_is_named(write, name):
    with pytest.raises(gx.InputError, match=f"{name} cannot be read"):
        gx.read(write("not what it seems", name))


def test_numbers_kept_as_text_in_a_frame_are_not_dropped_silently():
    with pytest.raises(gx.InputError, match=r"'<0\.1' in row '2'"):
        gx.read(pd.DataFrame({"a": [1.0, 2.0, 3.0], "b": ["1.5", "2.5", "<0.1"]}))


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst"])
def test_each_compression_reads_and_its_damage_is_named(tmp_path, suffix):
    frame = pd.DataFrame(np.random.default_rng(0).random((300, 20)).round(3)).add_prefix("g").rename("s{}".format)
    with xopen(path := tmp_path / f"matrix.csv.{suffix}", "wt", threads=0) as file:
        frame.to_csv(file, index_label="sample_id")
    np.testing.assert_allclose(gx.read(path).values, frame, rtol=1e-6)
    whole = path.read_bytes()
    path.write_text(frame.to_csv(index_label="sample_id"))  # as a browser leaves it
    np.testing.assert_allclose(gx.read(path).values, frame, rtol=1e-6)
    for damaged in (whole[: len(whole) // 2], whole[:12] + b"\xff" * 40 + whole[52:]):
        path.write_bytes(damaged)
        with pytest.raises(gx.InputError, match=r"is truncated|cannot be read"):
            gx.read(path)
