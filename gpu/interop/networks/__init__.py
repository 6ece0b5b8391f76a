"""Networks on a bridge: their memory, their route and their steps. Nothing here imports PyTorch."""
