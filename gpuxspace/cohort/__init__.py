"""The Cohort type, readers, transforms and simulation."""
