"""How layers, brain areas and anything else respond to the stimuli. Analyses and figures see only this, and no run."""
