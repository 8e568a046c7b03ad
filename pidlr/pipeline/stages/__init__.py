"""One module for each rule, with a spec class and `run(spec, job)`. `_*.py` hold shared code.

The planner imports every module here, so everything that only `run` needs is imported lazily.
"""
