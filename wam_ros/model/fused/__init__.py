"""The network's layers as single CPU kernels on NumPy arrays. Nothing here imports torch."""
