"""One training loop over interchangeable steps: plain autograd, tuned CPU and CUDA graph."""
