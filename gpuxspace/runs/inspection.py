"""What `check` prints: how the files were understood, before anything is computed."""

import numpy as np

from gpuxspace.cohort.model import Cohort
from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import select
from gpuxspace.device.memory import size_text
from gpuxspace.errors import listing
from gpuxspace.subtypes.budget import memory_needed
from gpuxspace.subtypes.encoder import row_blocks
from gpuxspace.subtypes.sample import Sample
from gpuxspace.subtypes.settings import Settings
from gpuxspace.subtypes.study import Design, plan_study


def inspect_cohort(cohort: Cohort, design: Design, transform: str) -> list[tuple[str, str]]:
    device = select("cpu")
    options = {
        "k": None,
        "null_draws": None,
        "trees": None,
        "linkage": "ward",
        "seed": 0,
        "engine": "native",
        "model": "forest",
    }
    settings = Settings.checked(recipe="default", transform=transform, **options)  # type: ignore[arg-type]
    if design.label is None:
        rows = Rows(
            cohort.values, np.arange(len(cohort.sample_ids)), cohort.sample_ids, cohort.feature_names
        ).with_transform(transform)
        sample = Sample(rows, np.arange(len(cohort.sample_ids)) % 5 > 0)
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
    missing = sum(int(np.isnan(rows.subset(block).values(device)).sum()) for block in row_blocks(rows))
    counts = ", since the values look like raw counts" if transform == "auto" and rows.transform != "none" else ""
    stored = 0 if hasattr(cohort.values, "chunks") else cohort.values.nbytes
    needed = stored + memory_needed(device, sample, settings)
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
