"""A policy without its weights, and its `step`: the one place where an observation becomes an action."""

from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from gymnasium import spaces
from pydantic import BeforeValidator, Field

from epic_rl.envs.spaces import continuous_entries, layout, require_supported
from epic_rl.envs.tasks.phases import PHASE
from epic_rl.errors import InputError
from epic_rl.nn.distributions import Array, DistParams
from epic_rl.nn.gru import GRUCell, GRUParams
from epic_rl.nn.layers import Layers
from epic_rl.nn.network import MLP, Body, FeatureScores, Network, apply_to_rows, require_weights_fit
from epic_rl.nn.normaliser import Normaliser
from epic_rl.nn.recorded import RecordedNetwork
from epic_rl.policies.actions import BoxActions, DiscreteActions
from epic_rl.policies.encoder import Carry, ObservationEncoder, Timestep
from epic_rl.schema import IdleIf, Positive, Section, Whole, Widths

_MOST_PAST_INPUTS = 256  # with hundreds of options, past actions would swamp the observation
ActionStd = Annotated[Positive, Field(ge=1e-6, le=1e6)]


def _in_any_case(value: Any) -> Any:
    return {"true": True, "false": False, "gru": "gru"}.get(str(value).lower(), value)


_NO_HIDDEN_LAYER = IdleIf(
    lambda run: run.config.policy.kind in ("linear", "features"), "this kind of policy has no hidden layer"
)
_OWN_NETWORK = IdleIf(lambda run: run.config.policy.network, "policy.network takes its place")
_DISCRETE = IdleIf(lambda run: not run.model.distribution.log_stds, "actions are discrete")
_NOTHING_SCALED = IdleIf(
    lambda run: run.config.policy.normalise and (run.config.is_sequential or not run.model.scaled.any()),
    "nothing is scaled",
)
_NO_GRU = IdleIf(lambda run: run.config.policy.history != "gru", 'policy.history is not "gru"')
_NO_MEMORY = IdleIf(
    lambda run: not (run.config.policy.history or run.model.remembers), "it reads no reward anyway"
)
_FEWER_ENTRIES = IdleIf(
    lambda run: run.model.encoder.observed != run.config.policy.observed, "the observation has fewer entries"
)


class PolicySettings(Section):
    """The [policy] section. A method with another kind of policy extends it."""

    kind: Literal["mlp", "linear", "features"] = "mlp"
    hidden: Annotated[Widths, _NO_HIDDEN_LAYER, _OWN_NETWORK] = (64, 64)
    bounds: Annotated[Literal["tanh", "clip"], _DISCRETE] = "tanh"
    centre_actions: Annotated[bool, _DISCRETE] = False
    normalise: Annotated[bool, _NOTHING_SCALED] = True
    history: Annotated[Literal[False, True, "gru"], BeforeValidator(_in_any_case)] = False
    gru_units: Annotated[Whole, Field(ge=1, le=1024), _NO_GRU] = 32
    past_actions: Annotated[Whole, Field(ge=0, le=256)] = 0
    reward_input: Annotated[bool, _NO_MEMORY] = True
    task_inputs: tuple[str, ...] = ()
    # The phases' names, if task_inputs has "phase". The network then gets an input for each.
    phases: Annotated[tuple[str, ...], Field(exclude_if=lambda names: not names)] = ()
    observed: Annotated[Annotated[Whole, Field(ge=1)] | None, _FEWER_ENTRIES] = None
    noise: Literal["additive", "multiplicative"] = "additive"
    sigma: Annotated[Positive, Field(ge=1e-6, le=100)] = 0.01
    action_std: Annotated[ActionStd, _DISCRETE] = 0.6
    # A plug-in's own network, as recorded. It takes the place of the hidden layers.
    network: Annotated[tuple[str, ...] | None, Field(exclude_if=lambda lines: lines is None)] = None

    def build(self, observation_space: spaces.Space, action_space: spaces.Space) -> "PolicyModel":
        return NetworkPolicy(observation_space, action_space, self)


class PolicyStep(NamedTuple):
    observation: Array  # as encoded, and not yet normalised
    hidden: Array  # the learned state that the network read beside it, or None
    action: Array = None  # raw
    dist_params: DistParams | None = None  # those that the action was drawn with


class PolicyModel:
    """Every array has a row for each episode. `xp` is NumPy, JAX's NumPy or the ONNX tracer."""

    size: int  # of the weight vector
    network: Network
    hidden_size = 0
    remembers = False  # its hidden state is about the task, and so may outlast an episode
    is_traceable = True  # or else it runs only in NumPy, an episode at a time

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space, settings: PolicySettings):
        require_supported(observation_space, action_space)
        self.observation_space = observation_space
        self.action_space = action_space
        self.settings = settings
        self.codec: BoxActions | DiscreteActions
        if isinstance(action_space, spaces.Box):
            self.codec = BoxActions(
                action_space, squash=settings.bounds == "tanh", centre=settings.centre_actions
            )
        else:
            self.codec = DiscreteActions(action_space)  # type: ignore[arg-type]
        self.distribution = self.codec.distribution
        entries = spaces.flatdim(observation_space)
        observed = min(settings.observed or entries, entries)
        self.encoder = ObservationEncoder(
            observed,
            self.distribution,
            settings.history,
            settings.task_inputs,
            min(settings.past_actions, _MOST_PAST_INPUTS // self.distribution.outputs),
            settings.reward_input,
            settings.phases if PHASE in settings.task_inputs else (),
        )

    def __eq__(self, other: object) -> bool:
        """Equal models share compiled code."""
        return (
            isinstance(other, PolicyModel)
            and self.settings == other.settings
            and self.encoder == other.encoder
        )

    def __hash__(self) -> int:
        return hash((self.settings, self.encoder))

    @property
    def input_size(self) -> int:
        return self.encoder.size + self.hidden_size

    @property
    def reads_reward(self) -> bool:
        """From an episode's second step on."""
        return bool(self.settings.history) and self.settings.reward_input

    @cached_property
    def scaled(self) -> np.ndarray:
        """Which inputs the normaliser scales."""
        # One-hot entries need no scaling, and scaling each action's features apart
        # would no longer give a Gibbs policy in those features.
        observed = self.encoder.observed
        scaled = np.arange(self.input_size) < self.encoder.size
        scaled[:observed] = continuous_entries(self.observation_space)[:observed]
        return scaled & (self.settings.normalise and self.settings.kind != "features")

    @property
    def carry_sizes(self) -> dict[str, int]:
        return self.encoder.carry_sizes

    def initial_carry(self, xp: Any, episodes: int, initial_hidden: Array = None) -> Carry:
        """`initial_hidden` is the hidden state from an earlier episode on the same task."""
        carry = {name: xp.zeros((episodes, size), np.float32) for name, size in self.carry_sizes.items()}
        if self.remembers and initial_hidden is not None:
            carry["hidden"] = initial_hidden
        return carry

    def initial_weights(self, rng: np.random.Generator) -> np.ndarray:
        raise NotImplementedError

    def unpack(self, weights: Array, normaliser: Normaliser) -> Any:
        """The `params` of `step`, from one weight vector, or from a row for each episode."""
        raise NotImplementedError

    def actor_inputs(self, xp: Any, normaliser: Normaliser, observation: Array, hidden: Array) -> Array:
        """What the network read, from the encoded observation and the hidden state of a trajectory."""
        normalised = normaliser.leading(self.encoder.size).apply(xp, observation)
        return xp.concatenate([normalised, hidden], axis=-1)

    def step(
        self, xp: Any, params: Any, carry: Carry, timestep: Timestep, noise: Array
    ) -> tuple[PolicyStep, Carry]:
        """With `noise` zero or None, the action is the likeliest."""
        seen, inputs, carry = self.observe(xp, params, carry, timestep)
        action, dist_params = self._act(xp, params, carry, inputs, noise, timestep.mask)
        step = PolicyStep(seen.observation, seen.hidden, action, dist_params)
        return step, self.encoder.after_action(xp, carry, action)

    def observe(
        self, xp: Any, params: Any, carry: Carry, timestep: Timestep
    ) -> tuple[PolicyStep, Array, Carry]:
        """The first half of `step`, which is all that an episode's last observation gets."""
        observation, carry = self.encoder.encode(xp, carry, timestep)
        return PolicyStep(observation, hidden=None), observation, carry

    def _act(
        self, xp: Any, params: Any, carry: Carry, inputs: Array, noise: Array, mask: Array
    ) -> tuple[Array, Any]:
        is_shared = params.log_std.ndim == 2
        outputs = apply_to_rows(xp, self.network.body, params.layers, inputs, is_shared)
        log_std = params.log_std if is_shared else params.log_std[:, 0]
        return self.distribution.sample(xp, outputs, log_std, noise, mask), (outputs, log_std)

    def _actor_body(self, hidden: tuple[int, ...], relu: bool = False) -> MLP | RecordedNetwork:
        outputs = self.distribution.outputs
        if self.settings.network is not None:
            return RecordedNetwork(self.settings.network, self.input_size, outputs)
        return MLP((self.input_size, *hidden, outputs), relu=relu)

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


class NetworkParams(NamedTuple):
    normaliser: Normaliser
    layers: Layers
    log_std: Array
    gru: GRUParams | None


class NetworkPolicy(PolicyModel):
    """A linear map, an MLP or a recorded network, perhaps with a GRU before it."""

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space, settings: PolicySettings):
        super().__init__(observation_space, action_space, settings)
        gru = GRUCell(self.encoder.size, settings.gru_units) if settings.history == "gru" else None
        self.hidden_size = gru.units if gru else 0
        self.network = Network(self._body(), self.distribution, gru)
        self.size = self.network.size
        require_weights_fit(self.size, "policy.hidden")

    def _body(self) -> Body:
        kind = self.settings.kind
        if kind == "mlp":
            return self._actor_body(self.settings.hidden)
        if self.settings.network is not None:
            raise InputError(f"A network of your own needs policy.kind = 'mlp', not {kind!r}. Remove one.")
        return self._actor_body(hidden=()) if kind == "linear" else self._feature_scores()

    def _feature_scores(self) -> FeatureScores:
        outputs = self.distribution.outputs
        shape = self.observation_space.shape or ()
        has_rows = isinstance(self.observation_space, spaces.Box) and shape[:-1] == (outputs,)
        if not (has_rows and isinstance(self.action_space, spaces.Discrete)):
            raise InputError(
                "policy.kind = 'features' needs Discrete(n) actions and a Box observation of shape "
                f"(n, features), not {self.action_space} and {self.observation_space}."
            )
        if self.input_size != spaces.flatdim(self.observation_space):
            raise InputError(
                "policy.kind = 'features' cannot have history, past_actions, task_inputs or observed. "
                "Remove them."
            )
        return FeatureScores(outputs, shape[1])

    @property
    def carry_sizes(self) -> dict[str, int]:
        if self.network.gru:
            return super().carry_sizes | {"hidden": self.hidden_size}
        return super().carry_sizes

    def initial_weights(self, rng: np.random.Generator) -> np.ndarray:
        return self.network.initial(rng, self.settings.action_std)

    def unpack(self, weights: Array, normaliser: Normaliser) -> NetworkParams:
        network = self.network
        layers, log_std = network.unpack(weights)
        gru = network.gru.unpack(network.gru_weights(weights)) if network.gru else None
        return NetworkParams(normaliser.leading(self.encoder.size), layers, log_std, gru)

    def observe(
        self, xp: Any, params: Any, carry: Carry, timestep: Timestep
    ) -> tuple[PolicyStep, Array, Carry]:
        observation, carry = self.encoder.encode(xp, carry, timestep)
        inputs = params.normaliser.apply(xp, observation)
        if not self.network.gru:
            return PolicyStep(observation, hidden=None), inputs, carry
        hidden = self.network.gru.step(xp, params.gru, inputs, carry["hidden"])
        inputs = xp.concatenate([inputs, hidden], axis=-1)
        return PolicyStep(observation, hidden), inputs, carry | {"hidden": hidden}


def network_of(model: PolicyModel) -> Network:
    if not model.is_traceable:
        raise InputError(
            "That run's policy is a model-based controller, and only a policy network can be adapted or "
            "trained further by another method. `epic evaluate --task` shows how it does on a task."
        )
    return model.network
