"""Comparisons of saved runs with each other and with brain data. Nothing here needs PyTorch."""
