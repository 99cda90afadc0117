"""A cascade of any static methods' models, as they are. The first that is confident answers."""

from typing import Any

from pydantic import Field

from harness import Context, ExitRule, InputError, Method, Needs, Predictor, SearchSpace, Setup
from methods.cascadebert import Confident


def static_method(setup: Setup, stage: str | dict[str, Any], place: str) -> Method:
    """The one that a stage names, as it is trained for its target. `place` is what an error calls the stage."""
    options = {"method": stage} if isinstance(stage, str) else dict(stage)
    method = setup.method(str(options.pop("method", "")))
    target = options.pop("at", 2)
    if method.dynamic(setup):
        raise InputError(f"{place} is {method.name}, which is dynamic. Name a static one.")
    if method.evaluates_itself:
        raise InputError(f"{place} is {method.name}, which evaluates itself.")
    method = method.parse(method.model_dump(exclude_unset=True) | options, f"{method.name} option")
    return method.for_target(setup, float(target))


class Cascade(Method):
    """Other methods' models in a row, with one threshold of confidence."""

    name = "cascade"
    title = "Plain cascade"
    version = 1
    family = "cascades"
    regression = False
    several_labels = True

    stages: tuple[str | dict[str, Any], ...] = Field(default=({"method": "bert-nl", "at": 6}, "baseline"), min_length=2)
    """Each a method's name, or a table of its `method`, the target that it is made for as `at`, and any options."""

    def search_space(self) -> SearchSpace:
        return {}

    def needs(self, setup: Setup) -> Needs:
        return {
            f"stage {number}": static_method(setup, stage, f"Stage {number} of {self.name}")
            for number, stage in enumerate(self.stages, 1)
        }

    def work(self, setup: Setup) -> float:
        return 0

    def train(self, context: Context) -> Predictor:
        models = (context.predictor(f"stage {number}") for number in range(1, len(self.stages) + 1))
        return Predictor(stage for model in models for stage in model.stages)

    def exit_rule(self, setup: Setup) -> ExitRule:
        return Confident()
