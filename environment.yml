# The dependencies are listed in pyproject.toml.
name: pidlr
channels:
  - conda-forge
dependencies:
  - python=3.15
  - c-compiler  # Snakemake needs `immutables`, which has no wheel
  - pip
  - pip:
      - -e .[test]
