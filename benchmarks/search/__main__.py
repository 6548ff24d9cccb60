"""Runs the parts that have no result yet, and prints all results."""

if __name__ == "__main__":  # the processes whose memory is measured import this module too
    from benchmarks.search import million, models, quality
    from benchmarks.search.sets import run_parts

    run_parts(
        (quality.HEADING, (quality.peers, quality.ours)),
        (million.HEADING, (million.million,)),
        (models.HEADING, (models.codes, models.reranking)),
    )
