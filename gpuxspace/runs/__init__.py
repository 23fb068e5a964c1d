"""Run folders, saved models, the report and its figures, batches and Dask clusters."""
