"""Files of records, whose fields hold the text: JSON, CSV, Parquet and datasets."""
