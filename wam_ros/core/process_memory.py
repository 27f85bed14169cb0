"""How much memory a process has needed."""

from pathlib import Path


def peak_memory_bytes(pid: int) -> int:
    """Not getrusage's figure, which starts from the parent process's."""
    return 1024 * int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0])
