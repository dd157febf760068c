"""From a run's settings to its life, and from a finished life to the run's result."""

from typing import Any

from epic_rl.adaptation.adapt import AdaptEachTask
from epic_rl.adaptation.evaluator import AdaptingEvaluator
from epic_rl.adaptation.run import AdaptationLife
from epic_rl.config.settings import Config
from epic_rl.envs.phased_family import load_whole
from epic_rl.evaluation.evaluators import Evaluator, PolicyEvaluator
from epic_rl.evaluation.held_out import Certified
from epic_rl.files.archive import damage_reported
from epic_rl.files.policy_file import weights_hash
from epic_rl.methods.sac import require_can_adapt
from epic_rl.policies.posterior import WeightPosterior
from epic_rl.progress import OnProgress
from epic_rl.rollouts.rollout import Simulator
from epic_rl.storage.checkpoints import Checkpointer
from epic_rl.storage.folder import CHECKPOINT, RunFolder
from epic_rl.training.certification import conclude
from epic_rl.training.inference import measure_inference
from epic_rl.training.phased_life import PhasedLife
from epic_rl.training.stream import StreamLife


def life_for(config: Config, inherited: WeightPosterior | None = None) -> StreamLife:
    if config.is_adaptation:
        return AdaptationLife(config, inherited)
    family = load_whole(config.family)
    settings = config.per_task_adaptation
    adaptation = AdaptEachTask(settings, config.requirement) if settings else None
    # Where each task is long, it is itself what may be forgotten, and the probes measure that.
    if family.phases or (family.stream.plan and not (config.train.task_steps or adaptation)):
        life: StreamLife = PhasedLife(config, family, inherited, adaptation)
    else:
        life = StreamLife(config, inherited, adaptation, family)
    if settings:
        require_can_adapt(life.learner.model, settings)
    return life


def attach_to_folder(life: StreamLife, folder: RunFolder) -> Checkpointer:
    """Brings the life to the folder's last good checkpoint, if it has one. No file changes."""
    checkpointer = Checkpointer(folder, life.config, life.family, life.metric_names, life.learner.replay)
    if state := checkpointer.read():
        with damage_reported(folder.path / CHECKPOINT):
            life.restore(state)
    checkpointer.start_from(life.checkpoint(), life.policy)
    return checkpointer


def result_of(
    life: StreamLife, simulator: Simulator, on_progress: OnProgress
) -> tuple[dict[str, Any], Certified]:
    """With the held-out episodes that it rests on."""
    posterior = life.policy
    result, certified = conclude(
        life, _heldout_evaluator(life, simulator), weights_hash(posterior), on_progress
    )
    if isinstance(life, AdaptationLife):
        result = life.compared_with_start(result, simulator, on_progress)
    elif posterior.model.remembers:
        result["inference"], steps = measure_inference(life, simulator)
        result["evaluation_steps"] += steps
    return result, certified


def _heldout_evaluator(life: StreamLife, simulator: Simulator) -> Evaluator:
    """A method that learns each task apart does so on the held-out tasks too."""
    config = life.config
    evaluator = PolicyEvaluator.of(life.policy, simulator, config.certificate.deterministic)
    if config.per_task_adaptation:
        return AdaptingEvaluator.adapting(evaluator, config.per_task_adaptation, config.requirement)
    if steps := config.specialising_steps:
        return AdaptingEvaluator.specialising(evaluator, life.learner, steps, config.train.task_updates)
    return evaluator
