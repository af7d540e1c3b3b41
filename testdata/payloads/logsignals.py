"""Appends the number of each signal that it receives to the file "signals". Exits with 0 on SIGTERM, or 1 after a minute."""
import signal
import sys

catchable = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGCONT, signal.SIGCHLD}
signal.pthread_sigmask(signal.SIG_BLOCK, catchable)
open("ready", "w").close()
while info := signal.sigtimedwait(catchable, 60):
    if info.si_signo == signal.SIGTERM:
        sys.exit(0)
    with open("signals", "a") as log:
        print(info.si_signo, file=log)
sys.exit(1)
