"""Fine-tuning and inference for all LLM models, independent of DuckDB, pandera and Snakemake."""
