"""An engine supplies the pipeline's stages: `native` from this package, `library` from cuML or scikit-learn."""
