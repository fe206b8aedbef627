"""A run's files, and the statistics on its small matrices. Nothing here needs PyTorch."""
