"""An engine computes the pipeline's stages: `native` with this package, `library` with cuML or scikit-learn."""
