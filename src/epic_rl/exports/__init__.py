"""A policy as ONNX, or as a video. Private."""
