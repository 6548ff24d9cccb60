"""Progress, wording and exit statuses, for every room and for the pipeline."""
