"""Linkages, k-means, the Gaussian mixture and cluster indices."""
