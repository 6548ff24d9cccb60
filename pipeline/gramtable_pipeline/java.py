"""Prints the home of a Java that Spark runs on: `python -m gramtable_pipeline.java`."""

import sys

from gramtable_pipeline.spark.java import java_home
from gramtable_schemas.errors import Error

if __name__ == "__main__":
    try:
        print(java_home())
    except Error as error:
        sys.exit(str(error))
