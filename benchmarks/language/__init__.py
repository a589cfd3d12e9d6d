"""The benchmarks that train language models. docs/language.md has their results."""
