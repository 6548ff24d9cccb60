"""The Spark session, its Java and GPUs, and moving data between Spark, Arrow and NumPy."""
