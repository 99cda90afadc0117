"""With this folder in PYTHONPATH, any Python program runs on the pretend GPU, offline."""

import os

os.environ["HF_HUB_OFFLINE"] = "1"

from pretend_gpu import pretending

_for_good = pretending()
_for_good.__enter__()
