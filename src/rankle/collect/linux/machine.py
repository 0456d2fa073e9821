"""What differs between processors: system call numbers and registers."""

import platform
from dataclasses import dataclass


@dataclass(frozen=True)
class Machine:
    name: str
    syscalls: dict[int, str]
    """The calls that a thread can block in."""
    registers: dict[int, int]
    """For each DWARF register number, its index in the kernel's `user_regs_struct`."""
    program_counter_index: int
    stack_pointer: int
    preserved: tuple[int, ...]
    """Registers that a function must restore before it returns."""
    perf_event_open: int
    profiled_registers: dict[int, int]
    """For each DWARF register number, its number in the kernel's asm/perf_regs.h."""
    profiled_program_counter: int


def _calls(table: str) -> dict[int, str]:
    return {int(entry.split("=")[1]): entry.split("=")[0] for entry in table.split()}


# arch/x86/entry/syscalls/syscall_64.tbl and arch/x86/include/asm/user_64.h
_X86_64 = Machine(
    name="x86_64",
    syscalls=_calls("""
        read=0 write=1 open=2 poll=7 pread=17 pwrite=18 readv=19 writev=20 select=23
        sched_yield=24 pause=34 nanosleep=35 connect=42 accept=43 sendto=44 recvfrom=45
        sendmsg=46 recvmsg=47 wait4=61 fcntl=72 flock=73 sigtimedwait=128 sigsuspend=130
        futex=202 restart_syscall=219 clock_nanosleep=230 epoll_wait=232 waitid=247 openat=257
        pselect=270 ppoll=271 epoll_pwait=281 accept4=288 epoll_pwait2=441
    """),
    registers=dict(enumerate((10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0))),
    program_counter_index=16,
    stack_pointer=7,
    preserved=(3, 6, 12, 13, 14, 15),
    perf_event_open=298,
    profiled_registers=dict(enumerate((0, 3, 2, 1, 4, 5, 6, 7, *range(16, 24)))),
    profiled_program_counter=8,
)

# include/uapi/asm-generic/unistd.h and arch/arm64/include/uapi/asm/ptrace.h
_AARCH64 = Machine(
    name="aarch64",
    syscalls=_calls("""
        epoll_pwait=22 fcntl=25 flock=32 openat=56 read=63 write=64 readv=65 writev=66 pread=67
        pwrite=68 pselect=72 ppoll=73 waitid=95 futex=98 nanosleep=101 clock_nanosleep=115
        sched_yield=124 restart_syscall=128 sigsuspend=133 sigtimedwait=137 accept=202
        connect=203 sendto=206 recvfrom=207 sendmsg=211 recvmsg=212 accept4=242 wait4=260
        epoll_pwait2=441
    """),
    registers={number: number for number in range(32)},
    program_counter_index=32,
    stack_pointer=31,
    preserved=tuple(range(19, 31)),
    perf_event_open=241,
    profiled_registers={number: number for number in range(32)},
    profiled_program_counter=32,
)

MACHINE = _AARCH64 if platform.machine() == "aarch64" else _X86_64
SUPPORTED = platform.machine() == MACHINE.name
