"""What the kernel shows of a process: /proc, ptrace, its memory and its sockets."""
