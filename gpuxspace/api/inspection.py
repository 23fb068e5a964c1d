"""What `check` prints: how the files were understood, before anything is computed."""

import numpy as np

from gpuxspace.choices import Transforms
from gpuxspace.cohort.assays import of_assay
from gpuxspace.cohort.case_control import AssaySamples, CaseControl
from gpuxspace.cohort.model import Cohort
from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import Device, select
from gpuxspace.device.memory import size_text
from gpuxspace.errors import listing
from gpuxspace.options import Design, Settings, transform_of_each
from gpuxspace.pipeline.design import label_cohort
from gpuxspace.pipeline.memory import memory_needed


def inspect_cohort(cohort: Cohort, design: Design, transform: Transforms) -> list[tuple[str, str]]:
    device = select("cpu")
    if design.label is None and not design.no_controls:
        cases = np.arange(len(cohort.sample_ids)) % 5 > 0  # For the memory, four fifths are taken to be cases.
        samples = CaseControl(Rows.of(cohort).with_transform(transform), cases)
        classes = [("columns", listing(cohort.samples.columns, 40) or "none; give --samples or --label")]
    else:
        labelled = label_cohort(cohort, design, transform)
        samples, about = labelled.samples, labelled.description
        classes = [
            *(
                (kind, f"{about[kind]:,}" + (f" ({listing(names)})" if names else ""))
                for kind, names in (("cases", about["case"]), ("controls", about["control"]))
                if about[kind]
            ),
            ("left out", "; ".join(f"{count:,} ({why})" for why, count in about["left_out"].items()) or "no sample"),
        ]
    rows = samples.rows
    assays = samples.by_assay()
    values = [
        (what, of_assay(assay.name) + fact)
        for assay, asked, used in zip(
            assays, transform_of_each(transform, [each.name for each in assays]), rows.transformation.names, strict=True
        )
        for what, fact in _about_values(device, assay, asked, used)
    ]
    stored = cohort.held_bytes
    needed = stored + memory_needed(device, samples, Settings())
    return [
        ("shape", f"{len(cohort.sample_ids):,} samples × {rows.shape[1]:,} features"),
        ("samples", listing(cohort.sample_ids, 3)),
        ("features", listing(cohort.feature_names, 3)),
        *(("read", note) for note in cohort.notes),
        *values,
        *classes,
        ("memory", f"about {size_text(needed)} for a default run; {size_text(device.free_memory() + stored)} is free"),
    ]


def _about_values(device: Device, assay: AssaySamples, asked: str, used: str) -> list[tuple[str, str]]:
    rows = assay.samples.rows
    n, width = rows.shape
    missing = sum(int(np.isnan(rows.subset(block).values(device)).sum()) for block in rows.blocks())
    return [
        *([("shape", f"{n:,} samples × {width:,} features")] if assay.name else []),
        ("missing", f"{missing / max(n * width, 1):.1%} of the values"),
        (
            "transform",
            used + (", since the values look like raw counts" if asked == "auto" and used == "log-cpm" else ""),
        ),
    ]
