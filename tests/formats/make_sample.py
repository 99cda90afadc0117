"""Writes the sample of today's formats: python tests/formats/make_sample.py tests/formats/vN

Run it once for each new format version, and never again for an old one. The models are random, 8 wide and 2 deep.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import transformers

import harness
from harness.contract.stand_ins import save_stand_in
from harness.tasks import demo

Path(sys.argv[1]).mkdir()
os.chdir(sys.argv[1])
texts = demo.generate()["dev"].inputs.texts[:12]
sizes = {"num_hidden_layers": 2, "hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
words = sorted({word for (text,) in texts for word in text.split()} | {w for side in demo.VERDICTS for w in side})
save_stand_in(Path("backbone"), transformers.BertConfig(max_position_embeddings=24, **sizes), words)
Path("bench.toml").write_text("""\
methods = ["berxit", "lean", "pabee"]
tasks = ["demo"]
backbone = "backbone"
speedups = [1.5]
max_train = 256
max_eval = 40
max_length = 24
timed_rows = 4
timing_seconds = 0
figures = false
precision = "fp32"
checkpoint_seconds = 60

[training]
learning_rate = 1e-2

[compose.lean]
method = "int8"
of = "magnitude-pruning"

[slurm]
partition = "main"
minutes = 60
concurrency = 2
""")
harness.run(harness.load_config("bench.toml", cache_dir="store", out="run", device="cpu"))
answers = {}
for method in ("baseline", "berxit", "lean"):
    harness.export("run", f"exports/{method}", method)
    answers[method] = [answer.label for answer in harness.load_model(f"exports/{method}").predict(texts)]
Path("answers.json").write_text(json.dumps({"texts": texts, "labels": answers}))

for private in ("store/sweeps", "store/locks", "run/report.html"):
    shutil.rmtree(private) if Path(private).is_dir() else Path(private).unlink()
local = Path("run/local.json")
local.write_text(local.read_text().replace(str(Path.cwd()), "."))
