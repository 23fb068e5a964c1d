"""The Cohort type, its labels and ids, transforms and simulation."""
