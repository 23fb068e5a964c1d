"""Run folders, saved models and other outputs."""
