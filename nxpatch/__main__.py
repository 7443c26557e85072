import sys

from nxpatch.cli.main import main

sys.exit(main())
