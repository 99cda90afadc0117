"""accelbench's public API. Import from here alone; the modules below it may change.

The imports under `TYPE_CHECKING` are the one list of it. Type checkers and editors read them as they stand. Python
does each on first use, so that `bench --help` and `bench report` never import torch.
"""

from typing import TYPE_CHECKING

from harness import lazy_imports, name_clashes, telemetry

name_clashes.import_own_package("methods")
name_clashes.import_own_package("reports")
telemetry.turn_off()

if TYPE_CHECKING:
    from harness.clock.settings import ClockSettings as ClockSettings
    from harness.commands.analyze import analysis_folder as analysis_folder
    from harness.commands.analyze import analyze as analyze
    from harness.commands.cache import Inventory as Inventory
    from harness.commands.cache import list_cache as list_cache
    from harness.commands.cache import prune_cache as prune_cache
    from harness.commands.check import check as check
    from harness.commands.submit import submit as submit
    from harness.commands.time_run import time_run as time_run
    from harness.commands.time_synthetic import time_synthetic as time_synthetic
    from harness.commands.tune import Tuning as Tuning
    from harness.commands.tune import tune as tune
    from harness.commands.verify.suite import verify_method as verify_method
    from harness.deploy.evaluation import evaluate_model as evaluate_model
    from harness.deploy.export import export as export
    from harness.deploy.model import Model as Model
    from harness.deploy.model import Prediction as Prediction
    from harness.deploy.model import load_model as load_model
    from harness.deploy.predict import predict_file as predict_file
    from harness.deploy.recommend import recommend as recommend
    from harness.device import Device as Device
    from harness.errors import Declined as Declined
    from harness.errors import JobFailed as JobFailed
    from harness.errors import RuntimeMismatch as RuntimeMismatch
    from harness.models.attention import Layout as Layout
    from harness.models.attention import attend as attend
    from harness.models.blend import Blend as Blend
    from harness.models.checkpoint import Checkpoint as Checkpoint
    from harness.models.codebooks import nearest_centroids as nearest_centroids
    from harness.models.codebooks import share_values as share_values
    from harness.models.encoder import Encoder as Encoder
    from harness.models.encoder import Walk as Walk
    from harness.models.flops import Shape as Shape
    from harness.models.heads import CustomHead as CustomHead
    from harness.models.heads import Head as Head
    from harness.models.heads import new_linear as new_linear
    from harness.models.int8 import quantise as quantise
    from harness.models.int8 import rounded as rounded
    from harness.models.low_rank import factorise as factorise
    from harness.models.ngrams import Ngrams as Ngrams
    from harness.models.opaque import CompleteModel as CompleteModel
    from harness.models.predictor import Classifier as Classifier
    from harness.models.predictor import CustomStage as CustomStage
    from harness.models.predictor import Predictor as Predictor
    from harness.models.predictor import Stage as Stage
    from harness.models.sides import Sides as Sides
    from harness.models.sieve import token_ranks as token_ranks
    from harness.models.sieved import SievedClassifier as SievedClassifier
    from harness.models.tokens import Batch as Batch
    from harness.models.tokens import Tokenizer as Tokenizer
    from harness.models.tokens import TrainingBatch as TrainingBatch
    from harness.models.tokens import spans as spans
    from harness.options import Formerly as Formerly
    from harness.options import Fraction as Fraction
    from harness.options import Recipe as Recipe
    from harness.options import SearchSpace as SearchSpace
    from harness.options import Span as Span
    from harness.runtime.exits import Evidence as Evidence
    from harness.runtime.exits import ExitRule as ExitRule
    from harness.runtime.exits import Knob as Knob
    from harness.runtime.exits import Measure as Measure
    from harness.sweep.config import Config as Config
    from harness.sweep.config_layers import load_config as load_config
    from harness.sweep.executor_settings import SlurmSettings as SlurmSettings
    from harness.sweep.executors.status import SweepStatus as SweepStatus
    from harness.sweep.executors.status import cancel as cancel
    from harness.sweep.executors.status import status as status
    from harness.sweep.plan import Plan as Plan
    from harness.sweep.plan import plan as plan
    from harness.sweep.run import run as run
    from harness.tasks.catalog import TASKS as TASKS
    from harness.tasks.catalog import load_task as load_task
    from harness.tasks.spec import DataSpec as DataSpec
    from harness.tasks.summary import DataSummary as DataSummary
    from harness.tasks.summary import describe_data as describe_data
    from harness.tasks.task import Inputs as Inputs
    from harness.tasks.task import Split as Split
    from harness.tasks.task import Task as Task
    from harness.training.evaluation import Evaluation as Evaluation
    from harness.training.evaluation import Outcome as Outcome
    from harness.training.jobs import BaselineOutputs as BaselineOutputs
    from harness.training.jobs import FineTune as FineTune
    from harness.training.losses import kind_of as kind_of
    from harness.training.losses import log_probabilities as log_probabilities
    from harness.training.losses import task_loss as task_loss
    from harness.training.method import Context as Context
    from harness.training.method import EarlyExitMethod as EarlyExitMethod
    from harness.training.method import Job as Job
    from harness.training.method import Method as Method
    from harness.training.method import Needs as Needs
    from harness.training.method import Setup as Setup
    from harness.training.method import Tensors as Tensors
    from harness.training.registry import registered_methods as registered_methods
    from harness.training.static import StaticMethod as StaticMethod
    from harness.training.static import nearest as nearest
    from reports.analyses import auroc as auroc
    from reports.analyses import calibration_error as calibration_error
    from reports.analyses import difficulty_inversion_score as difficulty_inversion_score
    from reports.analyses import elue_score as elue_score
    from reports.analysis_records import Analysis as Analysis
    from reports.analysis_tables import render_analysis as render_analysis
    from reports.errors import DiskFull as DiskFull
    from reports.errors import InputError as InputError
    from reports.exported import Manifest as Manifest
    from reports.folder import read_analysis as read_analysis
    from reports.folder import read_recommendation as read_recommendation
    from reports.folder import read_results as read_results
    from reports.folder import read_timings as read_timings
    from reports.gate import Verdict as Verdict
    from reports.gate_output import verdict_junit as verdict_junit
    from reports.gate_output import verdict_markdown as verdict_markdown
    from reports.kinds import TaskKind as TaskKind
    from reports.recommendation import Recommendation as Recommendation
    from reports.records import Results as Results
    from reports.records import Row as Row
    from reports.render import render_timings as render_timings
    from reports.report import report as report
    from reports.submissions import Submission as Submission
    from reports.timings import Timings as Timings
else:  # hidden from type checkers, which would let any misspelt name pass for a `__getattr__`
    _api = lazy_imports.LazyImports(__name__)
    __all__ = _api.names
    __getattr__ = _api.load
    __dir__ = _api.listing
