"""t-SNE and Isomap."""
