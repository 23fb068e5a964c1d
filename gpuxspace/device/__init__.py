"""NumPy or CuPy, and the one place that compiles and launches kernels."""
