"""Tables, array files and safe writing, for stimuli, brain data and results alike."""
