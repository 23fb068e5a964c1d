"""Products, eigenvectors, principal components, distances and neighbours."""
