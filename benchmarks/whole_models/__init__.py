"""Whole models in float16, beside torch.compile. Run `python -m benchmarks.whole_models --help`."""
