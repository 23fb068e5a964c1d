"""What `check` prints: how the files were understood, before anything is computed."""

import numpy as np

from gpuxspace.cohort.model import Cohort
from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import select
from gpuxspace.device.memory import size_text
from gpuxspace.errors import listing
from gpuxspace.subtypes.budget import memory_needed
from gpuxspace.subtypes.sample import Sample
from gpuxspace.subtypes.settings import Settings
from gpuxspace.subtypes.study import Design, plan_study


def inspect_cohort(cohort: Cohort, design: Design, transform: str) -> list[tuple[str, str]]:
    device = select("cpu")
    if design.label is None:
        cases = np.arange(len(cohort.sample_ids)) % 5 > 0  # For the memory, four fifths are taken to be cases.
        sample = Sample(Rows.of(cohort).with_transform(transform), cases)
        classes = [("columns", listing(cohort.samples.columns, 40) or "none; give --samples or --label")]
    else:
        study = plan_study(cohort, design, transform)
        sample, about = study.sample, study.description
        classes = [
            ("cases", f"{about['cases']:,} ({listing(about['case'])})"),
            ("controls", f"{about['controls']:,} ({listing(about['control'])})"),
            ("left out", "; ".join(f"{count:,} ({why})" for why, count in about["left_out"].items()) or "no sample"),
        ]
    rows = sample.rows
    missing = sum(int(np.isnan(rows.subset(block).values(device)).sum()) for block in rows.blocks())
    counts = ", since the values look like raw counts" if transform == "auto" and rows.transform != "none" else ""
    stored = cohort.held_bytes
    needed = stored + memory_needed(device, sample, Settings.checked())
    return [
        ("shape", f"{len(cohort.sample_ids):,} samples × {rows.shape[1]:,} features"),
        ("samples", listing(cohort.sample_ids, 3)),
        ("features", listing(cohort.feature_names, 3)),
        *(("read", note) for note in cohort.notes),
        ("missing", f"{missing / (rows.shape[0] * rows.shape[1]):.1%} of the values"),
        ("transform", rows.transform + counts),
        *classes,
        ("memory", f"about {size_text(needed)} for a default run; {size_text(device.free_memory() + stored)} is free"),
    ]
