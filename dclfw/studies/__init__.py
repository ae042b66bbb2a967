"""Jobs that are made of many runs: comparisons, and the paper's tables and figures."""
