"""The ways in which a step reaches memory, and which pairs of them a narrow barrier can order."""


class Access:
    """The ways in which a queue reaches memory, as bits. They are plain integers, since `enum.Flag` is slow to join."""

    KERNEL = 1
    STORAGE = 2
    UNIFORM = 4
    SAMPLED = 8
    TRANSFER = 16
    VERTEX = 32
    INDIRECT = 64
    COLOUR = 128
    DEPTH = 256
    UNKNOWN = 512
    """Any at all. A barrier with this on either side covers all memory."""


_UNPROVEN = Access.TRANSFER | Access.VERTEX | Access.COLOUR | Access.DEPTH


def needs_wide_barrier(before: int, after: int) -> bool:
    """Whether a barrier between steps with these `Access` bits must cover all memory.

    Vulkan names no access for a launch, so a narrow barrier beside one is trusted only where a test on a GPU fails
    without it. Between a launch and a copy or a draw's own accesses, none does.
    """
    unproven = (before & Access.KERNEL and after & _UNPROVEN) or (after & Access.KERNEL and before & _UNPROVEN)
    return bool(unproven or (before | after) & Access.UNKNOWN)
