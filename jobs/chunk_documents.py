"""Cuts the documents into passages, for a table of states. It takes the arguments of `gramtable build`."""

from gramtable_pipeline.cli.main import run_job

if __name__ == "__main__":
    raise SystemExit(run_job("passages"))
