"""Binning, growing, the Ensemble type and its conversions, and TreeSHAP."""
