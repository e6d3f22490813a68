"""The steps that an entry point may take, and the share of them that each call gets.

Budgets count steps, not seconds, so that results are the same on every machine.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Final

CHECK_INTERVAL: Final = 64  # steps between two looks at the limits and at cancellation


class OutOfSteps(Exception):
    """The entry point has passed its hard limit, in code that cannot be abandoned."""


class AllowanceSpent(BaseException):
    """The innermost call with an allowance has used it up. Not an `Exception`, which means a crash."""


@dataclass(slots=True)
class Allowance:
    """Of one call that is abandoned if it takes too long."""

    deadline: int  # in steps spent
    started: int  # on the run's clock


class Budget:
    __slots__ = ("allowances", "extension", "limit", "next_check", "resumptions", "spent", "wasted")

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.spent = 0
        self.wasted = 0  # in abandoned calls; their callers get these steps back
        self.allowances: list[Allowance] = []  # innermost last
        self.next_check = CHECK_INTERVAL
        self.extension = 0  # to the hard limit, for the code after statements that were given up
        self.resumptions = 0

    @property
    def remainder(self) -> int:
        """What the running call has left to share out."""
        deadline = self.allowances[-1].deadline if self.allowances else self.limit
        return min(deadline - self.spent, self.limit - self.wasted)

    @property
    def exhausted(self) -> bool:
        return self.spent > self.limit

    @property
    def overdrawn(self) -> bool:
        return self.spent > 2 * self.limit + self.extension

    def grant(self, steps: int, clock: int) -> Allowance:
        allowance = Allowance(self.spent + steps, clock)
        self.allowances.append(allowance)
        self.next_check = min(self.next_check, allowance.deadline)
        return allowance

    def release(self, allowance: Allowance) -> None:
        if self.allowances and self.allowances[-1] is allowance:
            self.allowances.pop()

    def keep_running_calls(self) -> None:
        """They train, so none of them will be abandoned."""
        self.allowances.clear()

    def refund(self, steps: int) -> None:
        """Up to the limit once more, so that one large model does not starve the code after it."""
        if self.wasted < self.limit:
            self.wasted += steps
            self.spent -= steps
            self.next_check -= steps

    def resume(self) -> None:
        self.resumptions += 1
        self.extension = max(self.extension, self.spent + self.limit // 16 - 2 * self.limit)
