"""Inputs, accuracy and latency. Results are frozen dataclasses that go to JSON."""
