"""Everything about a policy but its numbers: spaces, network and action coding."""

from gymnasium import spaces

from epic_rl import limits
from epic_rl.errors import InputError
from epic_rl.policies.actions import BoxActions, DiscreteActions
from epic_rl.policies.dynamics import Dynamics
from epic_rl.policies.gru import Gru
from epic_rl.policies.latent import LatentModel
from epic_rl.policies.network import FeatureScores, Network, Perceptron
from epic_rl.policies.senses import Senses
from epic_rl.policies.settings import LatentSettings, PlannerSettings, PolicySettings
from epic_rl.policies.spaces import continuous_entries, layout, require_supported


def require_weights_fit(size: int, setting: str) -> None:
    if size > limits.WEIGHTS:
        raise InputError(
            f"A network would have {size:,} weights; the limit is {limits.WEIGHTS:,}. "
            f"Make {setting} or the observation smaller."
        )


class Blueprint:
    def __init__(
        self, observation_space: spaces.Space, action_space: spaces.Space, settings: PolicySettings
    ) -> None:
        require_supported(observation_space, action_space)
        self.observation_space, self.action_space = observation_space, action_space
        self.settings = settings
        self._entries = spaces.flatdim(observation_space)
        self.actions: BoxActions | DiscreteActions
        if isinstance(action_space, spaces.Box):
            self.actions = BoxActions(action_space, settings.bounds == "tanh", settings.centre_actions)
        else:
            self.actions = DiscreteActions(action_space)  # type: ignore[arg-type]
        observed = min(settings.observed or self._entries, self._entries)
        units = settings.gru_units if settings.history == "gru" else 0
        self.senses = Senses(observed, self.actions.head, bool(settings.history), settings.task_inputs, units)
        gru = Gru(self.senses.size - units, units) if units else None
        self.network = Network(self._body(), self.actions.head, gru)
        # What the weights belong to. A model-based controller uses only the network's head.
        self.controller: Network | Dynamics | LatentModel = self.network
        if isinstance(settings, PlannerSettings):
            self.controller = Dynamics(self.senses.size, self.actions.head, settings)
        elif isinstance(settings, LatentSettings):
            self.controller = LatentModel(self.senses.size, self.actions.head, settings)
        require_weights_fit(self.controller.size, "policy.hidden")
        # One-hot entries need no scaling, and scaling each action's features apart
        # would no longer give a Gibbs policy in those features.
        scales = settings.normalise and settings.kind != "features"
        self.scaled = self.senses.scaled(continuous_entries(observation_space)) & scales

    @property
    def has_model(self) -> bool:
        return self.controller is not self.network

    def _body(self) -> Perceptron | FeatureScores:
        outputs = self.actions.head.outputs
        if self.settings.kind != "features":
            hidden = self.settings.hidden if self.settings.kind == "mlp" else ()
            return Perceptron((self.senses.size, *hidden, outputs))
        shape = self.observation_space.shape or ()
        has_rows = isinstance(self.observation_space, spaces.Box) and shape[:-1] == (outputs,)
        if not (has_rows and isinstance(self.action_space, spaces.Discrete)):
            raise InputError(
                "policy.kind = 'features' needs Discrete(n) actions and a Box observation of shape "
                f"(n, features), not {self.action_space} and {self.observation_space}."
            )
        if self.senses.size != self._entries:
            raise InputError(
                "policy.kind = 'features' cannot have history, task_inputs or observed. Remove them."
            )
        return FeatureScores(outputs, shape[1])

    def require_spaces(self, observations: spaces.Space, actions: spaces.Space, whose: str) -> None:
        require_supported(observations, actions)
        if layout(observations) != layout(self.observation_space):
            raise InputError(
                f"The observation_space of {whose} is {observations}, "
                f"but the policy's is {self.observation_space}."
            )
        if actions != self.action_space:
            raise InputError(
                f"The action_space of {whose} is {actions}, but the policy's is {self.action_space}."
            )
