"""A WSGI application that answers at once. A request for /balloon first allocates up to 400 MiB."""
import time


def application(environ, start_response):
    blocks = []
    while environ["PATH_INFO"] == "/balloon" and len(blocks) < 400:
        blocks.append(b"x" * (1 << 20))
        time.sleep(0.001)
    start_response("200 OK", [])
    return [b"served"]
