"""Profiles and packs an embedding matrix. Run it with spark-submit; it takes the arguments of `gramtable pack`."""

from gramtable_pipeline.cli.main import run_pack_job

if __name__ == "__main__":
    raise SystemExit(run_pack_job())
