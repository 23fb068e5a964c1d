"""What the subtypes are like: markers, gene sets, covariates and survival."""
