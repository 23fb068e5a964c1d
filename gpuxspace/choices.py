"""The words that an option can take."""

from collections.abc import Mapping
from typing import Literal

DeviceName = Literal["auto", "cpu", "cuda"]
EngineName = Literal["native", "library"]
Linkage = Literal["ward", "average", "complete", "single"]
ModelName = Literal["forest", "xgboost"]
RecipeName = Literal["default", "paper"]
SamplesIn = Literal["rows", "columns"]
Transform = Literal["auto", "none", "log2", "log-cpm"]
Transforms = str | Mapping[str, str]  # one for all assays, or by assay; as text, "rna=log-cpm,protein=none"

SIMULATED_ASSAYS = ("rna", "protein", "methylation", "mirna")
