"""Commands that measure what the docs publish. Run each as `python -m benchmarks.NAME`."""
