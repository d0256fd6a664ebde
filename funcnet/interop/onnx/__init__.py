"""Traced JAX functions as ONNX graphs. It needs the `onnx` extra."""
