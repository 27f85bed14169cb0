"""`python -m wam_ros` is the `wam` command."""

import sys

from wam_ros.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
