"""Offsets into CPython's structures, for 64-bit release builds that have a GIL.

They are `offsetof` on the headers of each version (Include/cpython and Include/internal).
"""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Layout:
    minor: int
    # _PyRuntimeState and PyInterpreterState. From 3.13 on these are offsets into
    # _Py_DebugOffsets, which holds the real ones, since patch releases may move those.
    interpreter: int
    first_thread: int
    gil: int
    modules: int
    # PyThreadState
    thread_ident: int
    thread_frame: int
    thread_exception: int
    # PyFrameObject, or _PyInterpreterFrame from 3.11 on
    frame_back: int
    frame_code: int
    frame_globals: int
    frame_instruction: int
    frame_slots: int
    frame_block_count: int = 0
    frame_owner: int = 0
    # PyCodeObject
    code_stack_size: int = 32
    code_first_line: int = 40
    code_names: int = 64
    code_variables: tuple[int, ...] = (72, 88, 80)
    code_file: int = 104
    code_name: int = 112
    code_lines: int = 120
    code_instructions: int = 0
    # Objects
    tuple_items: int = 24
    ascii_data: int = 48
    compact_data: int = 72
    exception_traceback: int = 32
    function_code: int = 16
    function_closure: int = 48
    type_cached_keys: int = 0
    coroutine_frame: int = 16
    """A pointer to it; from 3.11 on, the frame itself."""


_3_8 = Layout(
    minor=8,
    interpreter=40,
    first_thread=8,
    gil=1152,
    modules=56,
    thread_ident=176,
    thread_frame=24,
    thread_exception=144,
    frame_back=24,
    frame_code=32,
    frame_globals=48,
    frame_instruction=104,
    frame_block_count=112,
    frame_slots=360,
)
_3_9 = replace(_3_8, minor=9, gil=352, modules=856)
_3_10 = replace(
    _3_9,
    minor=10,
    frame_instruction=96,
    frame_block_count=104,
    frame_slots=352,
    function_code=48,
    function_closure=72,
)
_3_11 = replace(
    _3_10,
    minor=11,
    interpreter=48,
    first_thread=16,
    gil=360,
    modules=888,
    thread_ident=152,
    thread_frame=56,
    thread_exception=120,
    frame_back=48,
    frame_globals=8,
    frame_instruction=56,
    frame_block_count=0,
    frame_owner=69,
    frame_slots=72,
    code_stack_size=68,
    code_first_line=72,
    code_names=32,
    code_variables=(96,),
    code_file=112,
    code_name=120,
    code_lines=136,
    code_instructions=184,
    exception_traceback=40,
    type_cached_keys=872,
    coroutine_frame=80,
)
_3_12 = replace(
    _3_11,
    minor=12,
    first_thread=72,
    gil=1040,
    modules=944,
    thread_ident=136,
    thread_exception=104,
    frame_back=8,
    frame_code=0,
    frame_globals=24,
    frame_owner=70,
    code_stack_size=64,
    code_first_line=68,
    code_instructions=192,
    ascii_data=40,
    compact_data=56,
    type_cached_keys=880,
    coroutine_frame=72,
)
_3_13 = replace(
    _3_12,
    minor=13,
    interpreter=40,
    gil=120,
    modules=88,
    thread_ident=152,
    thread_frame=72,
    thread_exception=120,
    code_instructions=200,
)
_3_14 = replace(
    _3_13,
    minor=14,
    gil=128,
    modules=96,
    frame_owner=74,
    frame_slots=80,
    code_instructions=208,
    tuple_items=32,
)

LAYOUTS = {layout.minor: layout for layout in (_3_8, _3_9, _3_10, _3_11, _3_12, _3_13, _3_14)}
