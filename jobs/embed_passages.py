"""Embeds the passages. Run it with spark-submit; it takes the arguments of `gramtable build`."""

from gramtable_pipeline.cli.main import run_job

if __name__ == "__main__":
    raise SystemExit(run_job("dense"))
