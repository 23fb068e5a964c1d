"""Whether subtypes are real and stable, and the verdict."""
