"""`plt-spark predict` for spark-submit, with the same options."""

import sys

from plt_spark.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["predict", *sys.argv[1:]]))
