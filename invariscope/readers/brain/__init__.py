"""From the files of `--brain` to recordings. `reading.py` has the steps."""
