"""From the files of `--trials` to people's responses. `people.py` has the steps."""
