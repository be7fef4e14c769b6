"""The back end on PyTorch: for GPUs, several processes, and whatever the core cannot train."""
