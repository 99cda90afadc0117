"""One HTML file that needs no network: tables, figures, and each run's settings and command."""

import base64
import shlex
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

from reports.drawing import Picture
from reports.markup import Table, written
from reports.records import Results

SETTINGS_FILE = "settings.toml"
STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #111; background: #fff; max-width: 70rem; margin: auto;
  padding: 1rem; overflow-wrap: anywhere }
h2 { font-size: 1.15rem; margin-top: 2.2rem }
.wide { overflow-x: auto }
table { border-collapse: collapse; white-space: nowrap; font-variant-numeric: tabular-nums; border-block: 2px solid }
th, td { padding: .15rem .7rem; text-align: left }
tbody { border-top: 1px solid #999 }
tbody th { font-weight: normal; font-style: italic }
tbody tr:hover { background: #f2f2f2 }
.best { font-weight: bold }
ul, figcaption { font-size: .85rem; color: #444 }
.figures { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(20rem, 100%), 1fr)); gap: 1.5rem }
figure { margin: 0 }
img { width: 100% }
pre { background: #f4f4f4; padding: .7rem; white-space: pre-wrap }
"""


def page(runs: Sequence[Results], tables: Sequence[Table], pictures: Sequence[Picture], command: str = "run") -> str:
    titles = dict.fromkeys(task.title for run in runs for task in run.tasks.values())
    title = escape(f"accelbench: {', '.join(titles)}")
    figures = ['<h2>Figures</h2><div class="figures">', *map(_figure, pictures), "</div>"] if pictures else []
    return "\n".join(
        [
            '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f'<link rel="icon" href="data:,">\n<title>{title}</title>\n<style>{STYLE}</style>\n<h1>{title}</h1>',
            written(tables[:1], "html"),
            *figures,
            written(tables[1:], "html"),
            *(_settings(run, command) for run in runs),
            "</html>\n",
        ]
    )


def settings_text(config: Mapping[str, Any]) -> str:
    """Settings as a file that `--config` reads. TOML has no null, so what is unset is left out."""
    import tomli_w  # `bench time --synthetic` runs where it is not installed

    def set_only(table: Mapping[str, Any]) -> dict[str, Any]:
        kept = {str(key): value for key, value in table.items() if value is not None and value != {}}
        return {key: set_only(value) if isinstance(value, dict) else value for key, value in kept.items()}

    return tomli_w.dumps(set_only(config))


def _figure(picture: Picture) -> str:
    source, caption = base64.b64encode(picture.image("svg")).decode(), escape(picture.caption)
    image = f'<img alt="{caption}" src="data:image/svg+xml;base64,{source}">'
    return f"<figure>{image}<figcaption>{caption}</figcaption></figure>"


def _settings(run: Results, command: str) -> str:
    methods = dict.fromkeys(row.method for row in run.rows)
    words = ["--methods", ",".join(methods), "--task", ",".join(run.tasks), "--config", SETTINGS_FILE]
    words += ["--data-dir", "GLUE_FOLDER"] * any("TSV" in t.source and not t.own_data for t in run.tasks.values())
    if run.command == "eval":
        command, words = run.command, [run.config["model"], "--eval", run.config["eval"]]
    made, settings = run.provenance, settings_text(run.config)
    versions = ", ".join(f"{name} {version}" for name, version in made.versions.items())
    cut = " Fill in the folders that are cut to their last part." * (".../" in settings)
    return "\n".join(
        [
            f"<h2>Reproducing {escape(', '.join(task.title for task in run.tasks.values()))}</h2>",
            f"<p>{escape(f'Made {made.created} on {made.system} with {versions}.')}</p>",
            f'<pre class="command">{escape(f"bench {command} {shlex.join(words)}")}</pre>',
            f"<p>{SETTINGS_FILE} is in the run's folder, and holds this.{cut}</p>",
            f'<pre class="settings">{escape(settings)}</pre>',
        ]
    )
