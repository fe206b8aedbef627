"""A folder for each measure. In it `measure.py` computes, and is the only file that needs PyTorch.

`report.py` says what a report shows of the measure. `config/measures.py` lists them all.
"""
