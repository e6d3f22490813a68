"""The parameters of an optimizer that the analysis cannot list, or whose gradients it cannot follow.

Each such optimizer gets one tensor that stands for them. Every backward through unknown code is taken to fill
its gradient, so the ordinary rules can judge the order of `zero_grad()`, `backward()` and `step()`.
"""

from __future__ import annotations

from collections.abc import Callable

from gradsight.domain.tensors import GRAD, UNKNOWN_GRAD, UNKNOWN_META, Grad, Tensor
from gradsight.domain.values import Instance
from gradsight.semantics.host import UNLISTED, Host
from gradsight.semantics.tensors.state import created, update_grads
from gradsight.trace.tri import Tri


def new_unlisted(cx: Host) -> Tensor:
    tensor = created(cx, "", UNKNOWN_META, None)
    tensor.epoch, tensor.is_group, tensor.slots[GRAD] = 0, True, UNKNOWN_GRAD
    return tensor


def unlisted_of(cx: Host, optimizer: Instance) -> Tensor:
    if optimizer not in cx.log.unlisted:
        tensor = cx.log.unlisted[optimizer] = new_unlisted(cx)
        tensor.optimizers = (optimizer,)
        # Journaled, so that on a path which has not come here the gradient is unknown.
        cx.heap.write(tensor, GRAD, cx.world.slots[UNLISTED].slots[GRAD])
    return cx.log.unlisted[optimizer]


def all_unlisted(cx: Host) -> list[Tensor]:
    return [cx.world.slots[UNLISTED], *cx.log.unlisted.values()]


def update_unlisted(cx: Host, change: Callable[[Grad], Grad], certain: Tri = True) -> None:
    update_grads(cx, dict.fromkeys(all_unlisted(cx), certain), change)


def havoc_unlisted(cx: Host) -> None:
    """Code that is not followed may have filled, applied or cleared these gradients."""
    at = cx.now()
    update_unlisted(cx, lambda grad: grad.after_assignment(at, None))


def may_be_unlisted(cx: Host, tensor: Tensor) -> bool:
    """Whether what the program does to its `.grad` may be done to an optimizer's unlisted parameters too."""
    is_lost = tensor.is_parameter is None or (tensor.is_parameter and (tensor.escaped or tensor.is_group))
    return is_lost or any(optimizer in cx.log.unlisted for optimizer in tensor.optimizers)
