"""What chooses the actions: our weights, an ONNX file or Python code. Private."""
