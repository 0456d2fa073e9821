"""ELF files, their symbols, and unwinding."""
