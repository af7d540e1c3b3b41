"""leak.py MIB FILE: leaks in a second thread, and cleans up on SIGTERM meanwhile."""
import os
import signal
import sys
import threading
import time

max_mib = int(sys.argv[1])
output_file = sys.argv[2]
leaked = []


def leak():
    for _ in range(max_mib):
        leaked.append(b"x" * (1 << 20))


def clean_up(*_):
    scratch = b"y" * (2 << 20)
    start = time.thread_time()
    while time.thread_time() - start < 0.05:
        pass
    time.sleep(0.2)
    with open(output_file, "w") as f:
        f.write("cleaned up\n")
    os._exit(0 if scratch else 1)


signal.signal(signal.SIGTERM, clean_up)
threading.Thread(target=leak, daemon=True).start()
# Python runs a handler only when the main thread wakes, and the kernel may deliver the signal to the other thread.
for _ in range(6000):
    time.sleep(0.05)
