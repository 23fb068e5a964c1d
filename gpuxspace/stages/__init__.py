"""Single stages for Python users: explanations, Ward and embeddings, and a scikit-learn transformer."""
