"""`python -m plt_spark`, the same as `plt-spark`."""

import sys

from plt_spark.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
