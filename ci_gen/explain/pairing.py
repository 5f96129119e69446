"""Pairs the tensors of one step of two runs, also where modules were renamed, wrapped or reordered."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence

from ci_gen.explain.trace import Tensor, TensorRole

# A wrapper changes which module is the outermost, and so which of two roles a tensor has.
_EQUIVALENT_ROLE = {TensorRole.PREDICTION: TensorRole.OUTPUT, TensorRole.DATA: TensorRole.INPUT}
# The tensors that pass between modules.
_FLOWING_ROLES = (
    TensorRole.DATA,
    TensorRole.INPUT,
    TensorRole.OUTPUT,
    TensorRole.PREDICTION,
    TensorRole.INPUT_GRADIENT,
    TensorRole.OUTPUT_GRADIENT,
)
# Each key pairs some of what the keys before it have left. The first two find the tensors that are equal.
_PAIRING_KEYS: tuple[Callable[[Tensor], Hashable], ...] = (
    lambda tensor: (tensor.hash, tensor.place.name),
    lambda tensor: (tensor.hash, tensor.place.class_name),
    lambda tensor: (tensor.place.name, tensor.place.class_name),
    lambda tensor: (tensor.place.class_name, tensor.size),
    lambda tensor: tensor.place.name,
)


def differing_pairs(good: Sequence[Tensor], bad: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
    """Return the (good, bad) pairs whose values differ, in the order in which the bad run computed them."""
    partners: dict[Tensor, Tensor] = {}  # the good tensor, for each bad one
    for key in _PAIRING_KEYS:
        _add_partners(key, good, bad, partners)

    pairs = []
    for after in bad:
        before = partners.get(after)
        if before is not None and before.hash != after.hash:
            pairs.append((before, after))
    if not pairs:
        return []

    if _structure(good) == _structure(bad):
        # Nothing was renamed or moved, so each tensor's partner is simply the one in its position.
        by_position = zip(good, bad, strict=True)
        return [(before, after) for before, after in by_position if before.hash != after.hash]

    # The modules have changed, so a value that both runs computed may be recorded for another module.
    shared_hashes = {tensor.hash for tensor in good} & {tensor.hash for tensor in bad}
    real_differences = []
    for before, after in pairs:
        are_in_both_runs = before.hash in shared_hashes and after.hash in shared_hashes
        if are_in_both_runs and after.role in _FLOWING_ROLES:
            continue
        real_differences.append((before, after))
    return real_differences


def _add_partners(
    key: Callable[[Tensor], Hashable],
    good: Sequence[Tensor],
    bad: Sequence[Tensor],
    partners: dict[Tensor, Tensor],
) -> None:
    """Give each bad tensor that has no partner the first free good one with the same role and key."""
    taken = set(partners.values())
    free: dict[Hashable, deque[Tensor]] = defaultdict(deque)
    for tensor in good:
        if tensor not in taken:
            free[_pairing_role(tensor), key(tensor)].append(tensor)
    for tensor in bad:
        if tensor in partners:
            continue
        candidates = free.get((_pairing_role(tensor), key(tensor)))
        if candidates:
            partners[tensor] = candidates.popleft()


def _pairing_role(tensor: Tensor) -> TensorRole:
    return _EQUIVALENT_ROLE.get(tensor.role, tensor.role)


def _structure(tensors: Sequence[Tensor]) -> list[tuple[TensorRole, str]]:
    """Return which tensors a step computed and in which order, without their values."""
    return [(tensor.role, tensor.place.name) for tensor in tensors]
