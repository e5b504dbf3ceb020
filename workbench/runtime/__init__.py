"""Running models in ONNX Runtime: providers, sessions, timers and the worker process."""
