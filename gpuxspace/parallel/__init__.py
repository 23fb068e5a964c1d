"""Sharing work among threads or Dask workers."""
