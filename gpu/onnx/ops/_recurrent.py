"""Recurrent layers, unrolled over their steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.nn.functional import linear

from ._table import Refusal, Tensor, op

_ACTIVATIONS = {"relu": torch.relu, "sigmoid": torch.sigmoid, "tanh": torch.tanh}
_MOST_STEPS = 1024

_Cell = Callable[..., Sequence[Tensor]]
"""Gives the next states from the direction's number, its activations, the input after its layer, and the states."""


@op("RNN")
def rnn(x: Tensor, w: Tensor, r: Tensor, b: Tensor = None, lengths: Tensor = None, h: Tensor = None, **how: Any) -> Any:
    def cell(way: int, functions: Any, given: Tensor, h: Tensor) -> list[Tensor]:
        return [functions[0](given + linear(h, r[way], _second_half(b, way)))]

    return _unroll(cell, ["Tanh"], x, w, r, b, lengths, [h], **how)


@op("GRU")
def gru(
    x: Tensor, w: Tensor, r: Tensor, b: Tensor = None, lengths: Tensor = None, h: Tensor = None, *,
    linear_before_reset: int, **how: Any,
) -> Any:  # fmt: skip
    def cell(way: int, functions: Any, given: Tensor, h: Tensor) -> list[Tensor]:
        bias, gates = _second_half(b, way), 2 * h.shape[-1]
        recurrent = linear(h, r[way], bias)
        update, reset = functions[0](given[:, :gates] + recurrent[:, :gates]).chunk(2, -1)
        if linear_before_reset:
            kept = reset * recurrent[:, gates:]
        else:
            kept = linear(reset * h, r[way, gates:], None if bias is None else bias[gates:])
        return [(1 - update) * functions[1](given[:, gates:] + kept) + update * h]

    return _unroll(cell, ["Sigmoid", "Tanh"], x, w, r, b, lengths, [h], **how)


@op("LSTM")
def lstm(
    x: Tensor, w: Tensor, r: Tensor, b: Tensor = None, lengths: Tensor = None, h: Tensor = None, c: Tensor = None,
    peepholes: Tensor = None, *, input_forget: int, **how: Any,
) -> Any:  # fmt: skip
    def cell(way: int, functions: Any, given: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        def gate(total: Tensor, number: int, state: Tensor) -> Tensor:
            return functions[0](total if peepholes is None else total + peepholes[way].chunk(3)[number] * state)

        admit, output, forget, new = (given + linear(h, r[way], _second_half(b, way))).chunk(4, -1)
        admit = gate(admit, 0, c)
        c = (1 - admit if input_forget else gate(forget, 2, c)) * c + admit * functions[1](new)
        return [gate(output, 1, c) * functions[2](c, clips=False), c]

    return _unroll(cell, ["Sigmoid", "Tanh", "Tanh"], x, w, r, b, lengths, [h, c], **how)


def _second_half(biases: Tensor, way: int) -> Tensor:
    return None if biases is None else biases[way].chunk(2)[1]


def _unroll(
    cell: _Cell, usual: list[str], x: Tensor, w: Tensor, r: Tensor, b: Tensor, lengths: Tensor, first: list[Tensor], *,
    direction: str, hidden_size: int = 0, layout: int = 0, activations: Any = None, clip: float | None = None,
    activation_alpha: Any = None, activation_beta: Any = None,
) -> tuple[Tensor, ...]:  # fmt: skip
    """Every step's hidden state, and then each last state. The alphas and betas are for activations not covered."""
    names = [each.lower() for each in activations or usual * 2]
    if unknown := set(names) - set(_ACTIVATIONS):
        raise Refusal(f"has the activation {min(unknown)!r}, and only Sigmoid, Tanh and Relu are covered")
    x = x.transpose(0, layout)
    if x.shape[0] > _MOST_STEPS:
        raise Refusal(f"has more than {_MOST_STEPS:,} steps", "run shorter pieces, and carry the state between them")

    def activate(name: str, total: Tensor, clips: bool = True) -> Tensor:
        return _ACTIVATIONS[name](total.clamp(-clip, clip) if clip is not None and clips else total)

    results = []
    for way in range(w.shape[0]):
        functions = [partial(activate, name) for name in names[way * len(usual) :]]
        given = linear(x, w[way], None if b is None else b[way].chunk(2)[0]).unbind()
        states = [x.new_zeros(x.shape[1], r.shape[2]) if each is None else each.select(layout, way) for each in first]
        hidden = list(given)
        for time in range(len(given))[:: -1 if way or direction == "reverse" else 1]:
            after = cell(way, functions, given[time], *states)
            hidden[time] = after[0]
            if lengths is not None:
                running = (lengths > time)[:, None]
                hidden[time] = torch.where(running, after[0], 0)
                after = [torch.where(running, new, old) for new, old in zip(after, states, strict=True)]
            states = list(after)
        results.append([torch.stack(hidden, layout), *states])
    every, *last = zip(*results, strict=True)
    return torch.stack(every, 1 + layout), *(torch.stack(each, layout) for each in last)
