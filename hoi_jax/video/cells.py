"""Recurrent cells: the built-in GRU, and an adapter for any Flax RNN cell.

A lane's state is one vector. It starts as zeros, and its first `hidden` entries are the cell's output.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike

from hoi_jax import layers
from hoi_jax.layers import GruGates, Linear
from hoi_jax.video.deferred_gradient import DeferredLayer, defer_weight_gradient
from hoi_jax.video.directions import stack_sequences, stack_states
from hoi_jax.video.lanes import ByKind, Features

# The values of the messages that a kind sends, and a function from the messages that it receives to its next state.
type StepResult = tuple[Array | None, Callable[[Sequence[Array]], Array]]
# A callable pytree among a scan's inputs. Each step calls it with a state of shape (directions, *lanes, state_width).
type CellStep = Callable[[Array], StepResult]


@dataclass(frozen=True)
class GruCell:
    """The built-in cell. It projects its inputs before the scan, and computes its weight gradients after the scan."""

    hidden: int

    @property
    def state_width(self) -> int:
        return self.hidden

    def declare_steps(
        self,
        parent: nn.Module,
        x: Features,
        directions: Sequence[str],
        message_widths: ByKind[int] | None,
        value_layers: ByKind[Linear],
    ) -> ByKind[CellStep]:
        """Declares the parameters of each kind and direction.

        Args:
            parent: The module that holds the parameters.
            x: The inputs that do not depend on the states.
            directions: The directions of the scan.
            message_widths: The total width of each kind's incoming messages, or None for a scan without messages.
            value_layers: By sender kind, the layer from the cell's output to the values of its messages.

        Returns:
            The inputs of the scan.
        """
        widths = {kind: features.shape[-1] + (message_widths or {}).get(kind, 0) for kind, features in x.items()}
        # The order of declaration determines each layer's initialization key.
        gru_layers = {
            (direction, kind): layers.declare_gru_layers(parent, f"{kind}_{direction}", width, self.hidden)
            for direction in directions
            for kind, width in widths.items()
        }
        steps = {}
        for kind, features in x.items():
            width, input_gates, scan_layers = features.shape[-1], {}, {}
            for direction in directions:
                input_layer, state_layer = gru_layers[direction, kind]
                if kind in value_layers:
                    state_layer = layers.concatenate_layers([state_layer, value_layers[kind]])
                if message_widths is None:
                    projection, scan_layers[direction] = input_layer(features), [state_layer]
                else:  # Of the input z (Eq. 8), only the messages depend on the scan.
                    projection = layers.apply_kernel(features, input_layer.kernel[:width])
                    scan_layers[direction] = [state_layer, Linear(input_layer.kernel[width:], input_layer.bias)]
                input_gates[direction] = layers.split_gates(projection)
            cell_shape = features.shape[0], len(directions), *features.shape[1:-1]
            deferred = [defer_weight_gradient(layer, cell_shape) for layer in stack_states(scan_layers, directions)]
            steps[kind] = Partial(_start_gru_step, stack_sequences(input_gates), deferred)
        return steps


def _start_gru_step(input_gates: GruGates, scan_layers: Sequence[DeferredLayer], state: Array) -> StepResult:
    (state_layer, *message_layer), hidden = scan_layers, state.shape[-1]
    if not message_layer:
        return None, lambda _: layers.update_gru_state(input_gates, layers.split_gates(state_layer(state)), state)
    *state_gates, values = jnp.split(state_layer(state), [hidden, 2 * hidden, 3 * hidden], -1)

    def update_state(messages: Sequence[Array]) -> Array:
        incoming = jnp.concatenate([state[..., :0], *messages], axis=-1)  # There may be no messages.
        gates = jax.tree.map(jnp.add, input_gates, layers.split_gates(message_layer[0](incoming)))
        return layers.update_gru_state(gates, state_gates, state)

    return values, update_state


@dataclass(frozen=True)
class ModuleCell:
    """Adapts a Flax RNN cell. The state is its output, followed by its flat carry minus the initial carry."""

    module: nn.Module
    hidden: int  # the width of the output

    @property
    def state_width(self) -> int:
        return self.hidden + sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(self._create_carry)))

    def declare_steps(
        self,
        parent: nn.Module,
        x: Features,
        directions: Sequence[str],
        message_widths: ByKind[int] | None,
        value_layers: ByKind[Linear],
    ) -> ByKind[CellStep]:
        """Declares the parameters of each kind and direction.

        Args:
            parent: The module that holds the parameters.
            x: The inputs that do not depend on the states.
            directions: The directions of the scan.
            message_widths: The total width of each kind's incoming messages, or None for a scan without messages.
            value_layers: By sender kind, the layer from the cell's output to the values of its messages.

        Returns:
            The inputs of the scan.
        """
        steps = {}
        for kind, features in x.items():
            example = self._create_carry(), jnp.zeros((1, features.shape[-1] + (message_widths or {}).get(kind, 0)))
            params = {
                direction: layers.declare_module_params(parent, f"{kind}_{direction}", self.module, *example)
                for direction in directions
            }
            start_step = partial(self._start_step, stack_states(params, directions), value_layers.get(kind))
            steps[kind] = Partial(start_step, stack_sequences(dict.fromkeys(directions, features)))
        return steps

    def _create_carry(self) -> Any:
        return self.module.initialize_carry(jax.random.key(0), (1, self.hidden))

    def _start_step(self, params: Any, value_layer: Linear | None, x: ArrayLike, state: Array) -> StepResult:
        def update_state(messages: Sequence[Array]) -> Array:
            return jax.vmap(self._update_direction)(params, state, jnp.concatenate([x, *messages], axis=-1))

        return value_layer and value_layer(state[..., : self.hidden]), update_state

    def _update_direction(self, params: Any, state: Array, x: Array) -> Array:
        initial, unravel_carry = ravel_pytree(jax.tree.map(lambda leaf: leaf[0], self._create_carry()))
        carry = jax.vmap(unravel_carry)(jax.lax.collapse(state, 0, -1)[:, self.hidden :] + initial[None])
        carry, output = self.module.apply({"params": params}, carry, jax.lax.collapse(x, 0, -1))
        if output.shape[1:] != (self.hidden,):
            raise ValueError(f"The cell returned an output of shape {output.shape}. Expected (lanes, {self.hidden}).")
        flat_carry = jax.vmap(lambda lane_carry: ravel_pytree(lane_carry)[0] - initial)(carry)
        return jnp.concatenate([output, flat_carry], axis=-1, dtype=state.dtype).reshape(state.shape)


type Cell = GruCell | ModuleCell
