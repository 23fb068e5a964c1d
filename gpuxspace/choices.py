"""The words that an option can take."""

from typing import Literal

DeviceName = Literal["auto", "cpu", "cuda"]
EngineName = Literal["native", "library"]
Linkage = Literal["ward", "average", "complete", "single"]
ModelName = Literal["forest", "xgboost"]
RecipeName = Literal["default", "paper"]
SamplesIn = Literal["rows", "columns"]
Transform = Literal["auto", "none", "log2", "log-cpm"]
