"""Recordings over time: an analysis is made at each time alone, and its scores are then read as a whole.

`each_time.py` repeats the analysis and joins its tables. `courses.py` lays their scores out as maps of layers × times,
and finds their clusters and peaks. `best_times.py` ranks the models. `of_layers.py` and `of_areas.py` make the
findings, whose charts are in `charts.py`.
"""
