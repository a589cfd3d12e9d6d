"""The benchmarks that train language models. docs/reference/language-models.md has their results."""
