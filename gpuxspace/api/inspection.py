"""What `check` prints: how the files were understood, before anything is computed."""

import numpy as np

from gpuxspace.choices import Transform
from gpuxspace.cohort.case_control import CaseControl
from gpuxspace.cohort.model import Cohort
from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import select
from gpuxspace.device.memory import size_text
from gpuxspace.errors import listing
from gpuxspace.options import Design, Settings
from gpuxspace.pipeline.design import label_cohort
from gpuxspace.pipeline.memory import memory_needed


def inspect_cohort(cohort: Cohort, design: Design, transform: Transform) -> list[tuple[str, str]]:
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
    missing = sum(int(np.isnan(rows.subset(block).values(device)).sum()) for block in rows.blocks())
    counts = (
        ", since the values look like raw counts" if transform == "auto" and rows.transformation.name != "none" else ""
    )
    stored = cohort.held_bytes
    needed = stored + memory_needed(device, samples, Settings())
    return [
        ("shape", f"{len(cohort.sample_ids):,} samples × {rows.shape[1]:,} features"),
        ("samples", listing(cohort.sample_ids, 3)),
        ("features", listing(cohort.feature_names, 3)),
        *(("read", note) for note in cohort.notes),
        ("missing", f"{missing / (rows.shape[0] * rows.shape[1]):.1%} of the values"),
        ("transform", rows.transformation.name + counts),
        *classes,
        ("memory", f"about {size_text(needed)} for a default run; {size_text(device.free_memory() + stored)} is free"),
    ]
