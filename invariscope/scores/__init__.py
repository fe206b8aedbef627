"""One statistic for each layer, over named axes, and all that follows from it: tables, tests and rankings."""
