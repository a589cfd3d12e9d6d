"""Benchmarks that train language models. docs/reference/language-models.md has the results."""
