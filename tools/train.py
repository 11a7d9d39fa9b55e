"""`mmcil train`, under the name that OpenMMLab users know."""

import sys

from mmcil.cli.main import main

sys.exit(main(['train', *sys.argv[1:]]))
