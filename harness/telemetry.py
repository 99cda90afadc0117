"""Turning off what libraries report of their use. `import harness` does it, and worker processes inherit it.

A variable that the user has set is left as it is.
"""

import os
import sys


def turn_off() -> None:
    """Each library reads its variable on import, so one that is imported already is told as well."""
    if _set("ORT_DISABLE_TELEMETRY", "1") and (onnxruntime := sys.modules.get("onnxruntime")):
        onnxruntime.disable_telemetry_events()  # it can't take back the event of its own start
    # transformers and hf_xet go by the Hub client's setting.
    if _set("HF_HUB_DISABLE_TELEMETRY", "1") and (hub := sys.modules.get("huggingface_hub.constants")):
        vars(hub)["HF_HUB_DISABLE_TELEMETRY"] = True
    # datasets otherwise sends a request to a counter for each data set that it loads.
    if _set("HF_UPDATE_DOWNLOAD_COUNTS", "0") and (datasets := sys.modules.get("datasets.config")):
        vars(datasets)["HF_UPDATE_DOWNLOAD_COUNTS"] = False
    # transformers otherwise asks a service on the Hub to convert any model that has no safetensors.
    _set("DISABLE_SAFETENSORS_CONVERSION", "1")


def _set(variable: str, value: str) -> bool:
    """Whether it has that value now."""
    if not os.environ.get(variable):
        os.environ[variable] = value
    return os.environ[variable] == value
