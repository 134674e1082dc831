"""Rehearsal-free continual learning on a frozen pretrained ViT, with PyTorch Lightning.

The names exported here are the public API. Configs and checkpoints refer to classes by them.
"""

import cl_lightning.core.preload
from cl_lightning.backbone.attachment import Attachment
from cl_lightning.callbacks.base import BoundaryCallback
from cl_lightning.callbacks.classifier_alignment import ClassifierAlignment
from cl_lightning.callbacks.compositional_init import CompositionalInit
from cl_lightning.callbacks.group_refinement import GroupRefinement
from cl_lightning.callbacks.linear_discriminant import LinearDiscriminant
from cl_lightning.callbacks.prompt_fusion import PromptFusion
from cl_lightning.callbacks.task_inference import TaskInference
from cl_lightning.contract.suite import Contract
from cl_lightning.core.boundary import Boundary
from cl_lightning.core.errors import CLLightningError, Interrupted, RunError, UserError
from cl_lightning.core.recipe import Recipe, Schedule
from cl_lightning.core.settings import Range
from cl_lightning.core.stage import SampledData, Stage
from cl_lightning.core.task import Batch, Task
from cl_lightning.data.datamodule import TaskStreamDataModule
from cl_lightning.data.images.decoding import UnreadableImage
from cl_lightning.data.images.transforms import Augmentation
from cl_lightning.data.sources.custom import ImageSource, LabelledImage
from cl_lightning.data.streams.dataset_spec import DatasetSpec
from cl_lightning.engine.panel import load_readouts
from cl_lightning.engine.storage.checkpoint import load_method
from cl_lightning.engine.trainer import StreamTrainer
from cl_lightning.inference.export import export_onnx
from cl_lightning.inference.predictor import Prediction, Predictor
from cl_lightning.methods.adapromptcl import AdaPromptCL
from cl_lightning.methods.bases.head_method import HeadMethod
from cl_lightning.methods.bases.method import Method
from cl_lightning.methods.bases.routed import RoutedMethod
from cl_lightning.methods.evoprompt import EvoPrompt
from cl_lightning.methods.hide_prompt import HiDePrompt
from cl_lightning.methods.inflora import InfLoRA
from cl_lightning.methods.lae import LAE
from cl_lightning.methods.linear import FineTuning, JointTraining, LinearProbe
from cl_lightning.methods.meat import MEAT
from cl_lightning.methods.nme import NME
from cl_lightning.methods.per_task.adaptor_bert import AdaptorBert
from cl_lightning.methods.per_task.hat import HAT
from cl_lightning.methods.per_task.lwf import LwF
from cl_lightning.methods.per_task.piggyback import Piggyback
from cl_lightning.methods.per_task.task_baselines import Classifier, Individual, TaskFineTuning
from cl_lightning.methods.prompts.coda_prompt import CODAPrompt
from cl_lightning.methods.prompts.dualprompt import DualPrompt, SPromptPlusPlus
from cl_lightning.methods.prompts.esn import ESN
from cl_lightning.methods.prompts.l2p import L2P
from cl_lightning.methods.prompts.s_liprompts import SliPrompts
from cl_lightning.methods.prompts.s_prompts import SiPrompts
from cl_lightning.methods.prompts.vpt import VPT
from cl_lightning.methods.ranpac import RanPAC
from cl_lightning.methods.slca import SLCA
from cl_lightning.nn.attachments.block_modules import BlockModule, FiLM
from cl_lightning.nn.attachments.bottleneck import Bottleneck
from cl_lightning.nn.attachments.low_rank import LowRank
from cl_lightning.nn.attachments.prefix import Prefix
from cl_lightning.nn.attachments.prompt_tokens import InputTokens
from cl_lightning.nn.head import GrowingHead
from cl_lightning.nn.routing.centres import fit_centres, nearest_owner
from cl_lightning.nn.routing.keys import cosines
from cl_lightning.nn.routing.router import Router
from cl_lightning.nn.weight_set import ModuleBank, WeightSet
from cl_lightning.readouts.alignment import GaussianAlignment
from cl_lightning.readouts.base import Readout
from cl_lightning.readouts.means import Discriminant, Means
from cl_lightning.readouts.ridge import Ridge

__all__ = sorted(name for name, x in vars().items() if name[0] != "_" and callable(x))
