"""The signals that ask a process to end, and after which it still saves its work."""

import signal


def ending_signals() -> list[signal.Signals]:
    """Ctrl-C, a service manager's stop, and a closed terminal, unless `nohup` has switched that off."""
    hang_up = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
    return [signal.SIGINT, signal.SIGTERM, *hang_up]
