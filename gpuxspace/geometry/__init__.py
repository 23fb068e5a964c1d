"""Inner products, neighbours, hierarchical clustering, embeddings and cluster indices."""
