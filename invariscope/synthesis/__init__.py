"""The command `metamers`, from its options to its page. The search itself is in `engine/synthesis.py`."""
