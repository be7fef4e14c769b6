"""What a network is, said once for the core, PyTorch, NumPy, ONNX and the model file."""
