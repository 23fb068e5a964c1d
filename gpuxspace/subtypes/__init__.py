"""Recipes, evidence, stability, markers, assignment, and the paper's evaluation."""
