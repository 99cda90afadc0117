"""From a run to a model in service: choosing it, exporting it, serving it and guarding it."""
