"""NumPy records that stand for structs, whose members cannot be seen: what to advise when one does not fit."""

from __future__ import annotations

from collections.abc import Iterator

from ...._dtypes import DType


def fields(dtype: DType, start: int = 0) -> Iterator[tuple[int, DType]]:
    """The scalar members of a record with their offsets, one for each array. A scalar is its own member."""
    if dtype.base.fields is None:
        yield start, dtype.base
        return
    for field, offset, *_ in dtype.base.fields.values():
        yield from fields(field, start + offset)


def remedy(dtype: DType, size: int, align: int) -> str:
    """How to make `dtype` fit a struct of this size and alignment. Zero is a size that is not known."""
    names = list(dtype.names or ())
    members = [dtype[name] for name in names]
    natural = max((field.alignment for _, field in fields(dtype)), default=1)
    if not dtype.isalignedstruct and natural >= align and size in (0, _lay_out(members, 1, natural)[1]):
        return "make the dtype with align=True, and give it the struct's members in order"
    # NumPy does not know that a float4 is aligned to 16 bytes. A binary does not tell the struct's alignment.
    for widest in (align if align > 1 else 16, 1):
        offsets, end = _lay_out(members, widest, align)
        if end == size:
            formats = ", ".join(map(_spelled, members))
            return (
                f"with its padding, that is np.dtype({{'names': {names}, 'formats': [{formats}], 'offsets': {offsets}, "
                f"'itemsize': {size}}}). Check those offsets against the struct, where a vector of 2 or 4, such as a "
                "float4, starts at a multiple of its size"
            )
    return "no padding makes these fields fit, so give the dtype all the struct's members, in order and of their types"


def _lay_out(members: list[DType], widest: int, align: int) -> tuple[list[int], int]:
    """The offsets and size that C gives, if arrays of 2 or 4 are vectors that are aligned to at most `widest`."""
    offsets, end = [], 0
    for member in members:
        step = max(field.alignment for _, field in fields(member))
        if member.shape[-1:] in ((2,), (4,)) and not member.base.names:
            step = max(step, min(step * member.shape[-1], widest))
        offsets.append(end := end + -end % step)
        end, align = end + member.itemsize, max(align, step)
    return offsets, end + -end % align


def _spelled(member: DType) -> str:
    base = str(member.base) if member.base.names else repr(member.base.name)
    return f"({base}, {member.shape})" if member.shape else base
