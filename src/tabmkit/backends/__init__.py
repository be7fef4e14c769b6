"""What trains and runs networks: the compiled core, or PyTorch."""
