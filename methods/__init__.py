"""The built-in methods, one per file. They join through the same entry-point group as any other."""

import pkgutil

# A user's own folder of this name is searched after ours, so that installing accelbench does not hide its modules.
__path__ = pkgutil.extend_path(__path__, __name__)
