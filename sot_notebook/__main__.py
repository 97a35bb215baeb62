"""`python -m sot_notebook`"""

import sys

from sot_notebook.commands import main

if __name__ == "__main__":
    sys.exit(main())
