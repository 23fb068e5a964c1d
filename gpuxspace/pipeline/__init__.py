"""Whole analyses, step by step: discovery, assignment and the paper's evaluation."""
