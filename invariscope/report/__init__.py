"""Figures, pages and the methods paragraph. Nothing here needs PyTorch."""
