"""checkpoint.py FILE: leaks up to 400 MiB. After SIGTERM it needs its worker's answer to write FILE."""
import multiprocessing
import signal
import sys
import threading
import time


def echo_requests(connection):
    while True:
        connection.send(connection.recv())


connection, worker_connection = multiprocessing.Pipe()
multiprocessing.get_context("fork").Process(target=echo_requests, args=(worker_connection,), daemon=True).start()
worker_connection.close()
stopping = threading.Event()
signal.signal(signal.SIGTERM, lambda *_: stopping.set())
leaked = []
while not stopping.is_set() and len(leaked) < 400:
    leaked.append(b"x" * (1 << 20))
    time.sleep(0.002)
time.sleep(0.5)
connection.send("cleaned up\n")
answer = connection.recv()
with open(sys.argv[1], "w") as output:
    output.write(answer)
