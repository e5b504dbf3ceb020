"""Reading, writing and editing ONNX graphs, on `onnx_ir`."""
