"""Pairs the tensors of one step of two runs, also where modules were renamed, wrapped or reordered."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence

from ci_gen.explain.trace import Tensor, TensorRole

# A wrapper changes which module is the outermost, and so which of two roles a tensor has.
_SAME_ROLE = {TensorRole.PREDICTION: TensorRole.OUTPUT, TensorRole.DATA: TensorRole.INPUT}
_COMPUTED = (
    TensorRole.DATA,
    TensorRole.INPUT,
    TensorRole.OUTPUT,
    TensorRole.PREDICTION,
    TensorRole.INPUT_GRADIENT,
    TensorRole.OUTPUT_GRADIENT,
)
# Each key pairs some of what the keys before it have left. The first two find the tensors that are equal.
_KEYS: tuple[Callable[[Tensor], Hashable], ...] = (
    lambda tensor: (tensor.hash, tensor.place.name),
    lambda tensor: (tensor.hash, tensor.place.class_name),
    lambda tensor: (tensor.place.name, tensor.place.class_name),
    lambda tensor: (tensor.place.class_name, tensor.size),
    lambda tensor: tensor.place.name,
)


def differing_pairs(good: Sequence[Tensor], bad: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
    """Return the pairs of tensors whose values differ, in the order in which the bad run computed them."""
    partners: dict[Tensor, Tensor] = {}  # the good tensor, for each bad one
    for key in _KEYS:
        _pair_by(key, good, bad, partners)
    pairs = [(partners[tensor], tensor) for tensor in bad if tensor in partners]
    pairs = [(before, after) for before, after in pairs if before.hash != after.hash]
    if pairs and _outline(good) == _outline(bad):
        # Nothing was renamed or moved, so each tensor's partner is simply the one in its position.
        return [(before, after) for before, after in zip(good, bad, strict=True) if before.hash != after.hash]

    # The modules have changed, so a value that both runs computed may be recorded for another one.
    shared = {tensor.hash for tensor in good} & {tensor.hash for tensor in bad}
    return [
        (before, after)
        for before, after in pairs
        if not (after.role in _COMPUTED and before.hash in shared and after.hash in shared)
    ]


def _pair_by(
    key: Callable[[Tensor], Hashable],
    good: Sequence[Tensor],
    bad: Sequence[Tensor],
    partners: dict[Tensor, Tensor],
) -> None:
    taken = set(partners.values())
    waiting: dict[Hashable, deque[Tensor]] = defaultdict(deque)
    for tensor in good:
        if tensor not in taken:
            waiting[_role(tensor), key(tensor)].append(tensor)
    for tensor in bad:
        candidates = waiting.get((_role(tensor), key(tensor)))
        if candidates and tensor not in partners:
            partners[tensor] = candidates.popleft()


def _role(tensor: Tensor) -> TensorRole:
    return _SAME_ROLE.get(tensor.role, tensor.role)


def _outline(tensors: Sequence[Tensor]) -> list[tuple[TensorRole, str]]:
    return [(tensor.role, tensor.place.name) for tensor in tensors]
