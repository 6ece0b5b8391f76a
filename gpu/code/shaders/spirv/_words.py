"""SPIR-V as words: its numbers, its header and its stream of instructions. The numbers are the specification's."""

from __future__ import annotations

from collections.abc import Iterator
from enum import IntEnum
from typing import TypeAlias

import numpy as np

Words: TypeAlias = list[int]

MAGIC = b"\x03\x02\x23\x07"
HEADER_WORDS = 5
FIRST_EXTENSION_OP = 4096


class Op(IntEnum):
    UNDEF = 1
    SOURCE = 3
    NAME = 5
    MEMBER_NAME = 6
    STRING = 7
    EXTENSION = 10
    EXT_INST_IMPORT = 11
    EXT_INST = 12
    MEMORY_MODEL = 14
    ENTRY_POINT = 15
    EXECUTION_MODE = 16
    CAPABILITY = 17
    TYPE_VOID = 19
    TYPE_BOOL = 20
    TYPE_INT = 21
    TYPE_FLOAT = 22
    TYPE_VECTOR = 23
    TYPE_MATRIX = 24
    TYPE_IMAGE = 25
    TYPE_SAMPLER = 26
    TYPE_SAMPLED_IMAGE = 27
    TYPE_ARRAY = 28
    TYPE_RUNTIME_ARRAY = 29
    TYPE_STRUCT = 30
    TYPE_POINTER = 32
    TYPE_FUNCTION = 33
    TYPE_FORWARD_POINTER = 39
    CONSTANT_TRUE = 41
    CONSTANT_FALSE = 42
    CONSTANT = 43
    CONSTANT_COMPOSITE = 44
    CONSTANT_NULL = 46
    SPEC_CONSTANT_TRUE = 48
    SPEC_CONSTANT_FALSE = 49
    SPEC_CONSTANT = 50
    SPEC_CONSTANT_COMPOSITE = 51
    SPEC_CONSTANT_OP = 52
    FUNCTION = 54
    FUNCTION_PARAMETER = 55
    FUNCTION_END = 56
    FUNCTION_CALL = 57
    VARIABLE = 59
    IMAGE_TEXEL_POINTER = 60
    LOAD = 61
    STORE = 62
    ACCESS_CHAIN = 65
    DECORATE = 71
    MEMBER_DECORATE = 72
    GROUP_DECORATE = 74
    GROUP_MEMBER_DECORATE = 75
    VECTOR_SHUFFLE = 79
    COMPOSITE_CONSTRUCT = 80
    COMPOSITE_EXTRACT = 81
    COPY_OBJECT = 83
    SAMPLED_IMAGE = 86
    IMAGE_FETCH = 95
    IMAGE_READ = 98
    CONVERT_F_TO_S = 110
    U_CONVERT = 113
    S_CONVERT = 114
    F_CONVERT = 115
    BITCAST = 124
    I_ADD = 128
    I_MUL = 132
    U_MOD = 137
    SELECT = 169
    I_EQUAL = 170
    I_NOT_EQUAL = 171
    U_LESS_THAN = 176
    MEMORY_BARRIER = 225
    ATOMIC_STORE = 228
    ATOMIC_COMPARE_EXCHANGE = 230
    ATOMIC_I_ADD = 234
    PHI = 245
    LOOP_MERGE = 246
    SELECTION_MERGE = 247
    LABEL = 248
    BRANCH = 249
    BRANCH_CONDITIONAL = 250
    RETURN = 253
    EXECUTION_MODE_ID = 331
    COPY_LOGICAL = 400
    TYPE_UNTYPED_POINTER = 4417
    UNTYPED_VARIABLE = 4418
    TYPE_ACCELERATION_STRUCTURE = 5341
    DECORATE_STRING = 5632
    MEMBER_DECORATE_STRING = 5633


class Decoration(IntEnum):
    SPEC_ID = 1
    BLOCK = 2
    BUFFER_BLOCK = 3
    ROW_MAJOR = 4
    ARRAY_STRIDE = 6
    MATRIX_STRIDE = 7
    BUILT_IN = 11
    NON_WRITABLE = 24
    LOCATION = 30
    COMPONENT = 31
    BINDING = 33
    DESCRIPTOR_SET = 34
    OFFSET = 35
    INPUT_ATTACHMENT_INDEX = 43
    PER_VERTEX = 5285


class StorageClass(IntEnum):
    UNIFORM_CONSTANT = 0
    INPUT = 1
    UNIFORM = 2
    OUTPUT = 3
    WORKGROUP = 4
    PUSH_CONSTANT = 9
    IMAGE = 11
    STORAGE_BUFFER = 12
    PHYSICAL_STORAGE_BUFFER = 5349


class Damaged(Exception):
    """The module contradicts itself or the specification. The message follows "is not valid SPIR-V: "."""


def instructions(data: bytes) -> Iterator[tuple[int, Words]]:
    """The opcode and operands of each instruction in a module of this machine's byte order."""
    words = memoryview(data).cast("I")
    at = HEADER_WORDS
    while at < len(words):
        count, op = divmod(words[at], 1 << 16)
        if count == 0 or at + count > len(words):
            raise Damaged(f"the instruction at byte {4 * at} " + ("is cut short" if count else "has no length"))
        yield op, words[at + 1 : at + count].tolist()
        at += count


def read_string(words: Words) -> tuple[str, Words]:
    """The string at the start of `words`, and the words after it."""
    text, end, _ = np.array(words, "<u4").tobytes().partition(b"\0")
    if not end:
        raise Damaged("a string has no end")
    return text.decode(errors="replace"), words[len(text) // 4 + 1 :]


def string_words(text: str) -> Words:
    """A string as operands."""
    data = text.encode()
    return list(np.frombuffer(data + bytes(4 - len(data) % 4), "<u4").tolist())
