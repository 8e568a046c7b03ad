"""Functions from a config to specs. Each `plan_*` adds an artifact and everything it depends on.

They are kept out of the stage modules, so that no stage's code hash follows their imports.
"""
