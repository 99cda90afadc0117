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
from harness.commands.verify.stand_ins import save_stand_in
from harness.tasks import demo

HEADER = "index", "sentence", "label"

transformers.logging.disable_progress_bar()
Path(sys.argv[1]).mkdir()
os.chdir(sys.argv[1])
texts = demo.generate()["dev"].inputs.texts[:12]
sizes = {"num_hidden_layers": 2, "hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
words = sorted({word for (text,) in texts for word in text.split()} | {w for side in demo.VERDICTS for w in side})
save_stand_in(Path("backbone"), transformers.BertConfig(max_position_embeddings=24, **sizes), words)
sizes |= {"max_position_embeddings": 26, "pad_token_id": 0}
for config in (
    transformers.RobertaConfig(**sizes),
    transformers.DistilBertConfig(hidden_dim=8, **sizes),
    transformers.ElectraConfig(embedding_size=4, **sizes),
    transformers.AlbertConfig(embedding_size=4, **sizes),
):
    save_stand_in(Path("students", config.model_type), config, words)
Path("bench.toml").write_text("""\
methods = ["berxit", "lean", "pabee", "relay", "right-tool", "width-pruning", "q8bert"]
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

[options.relay]
students = ["students/roberta", "students/distilbert", "students/electra", "students/albert"]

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
for method in harness.read_results("run").config["methods"]:
    harness.export("run", f"exports/{method}", method)
    model = harness.load_model(f"exports/{method}", device="cpu", precision="fp32")
    answers[method] = [(answer.label, answer.confidence) for answer in model.predict(texts)]
harness.recommend("run", max_drop=99, methods=["pabee"])
harness.export("run", "exports/onnx", "pabee", onnx=True)

# A GLUE task and a user's own, both of the demo's rows.
rows = demo.generate()["dev"]
lines = [(str(at), text, str(rows.labels[at])) for at, (text,) in enumerate(rows.inputs.texts[:40])]
Path("glue/SST-2").mkdir(parents=True)
for name, part in {"train": lines[:30], "dev": lines[30:], "test": lines[:10]}.items():
    Path(f"glue/SST-2/{name}.tsv").write_text("".join("\t".join(line) + "\n" for line in [HEADER, *part]))
own = {"mine": {"train": "glue/SST-2/train.tsv", "eval": "glue/SST-2/dev.tsv", "text": "sentence", "label": "label"}}
options = {"cascadebert": {"small_model": "students/albert", "folds": 2, "repeats": 1}}
usual = {"methods": ["baseline"], "data_dir": "glue", "options": options, "cache_dir": "store", "device": "cpu"}
harness.run(harness.load_config("bench.toml", tasks=["sst2", "mine"], data=own, out="tasks", **usual))
harness.submit(["tasks"], "baseline")
harness.analyze(harness.load_config("bench.toml", out="run", **usual | {"cache_dir": "scratch"}), [1])
Path("answers.json").write_text(json.dumps({"texts": texts, "answers": answers}))

for private in ("store/sweeps", "store/locks", "scratch"):
    shutil.rmtree(private)
for page in Path().rglob("*.html"):
    page.unlink()
for local in Path().glob("*/local.json"):
    local.write_text(local.read_text().replace(str(Path.cwd()), "."))
