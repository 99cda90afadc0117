"""Result records, metrics and tables. Nothing here needs torch."""

import pkgutil

# A user's own folder of this name is searched after ours, so that installing accelbench does not hide its modules.
__path__ = pkgutil.extend_path(__path__, __name__)
