"""Files to labelled images, and their shards. Only `datamodule` and `datasets` need PyTorch."""
