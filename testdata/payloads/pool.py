"""Computes in a pool of processes with each start method, and writes the results to pool.txt."""
import multiprocessing


def sum_squares(count):
    return sum(n * n for n in range(count))


if __name__ == "__main__":
    with open("pool.txt", "w") as output:
        for method in "fork", "forkserver", "spawn":
            with multiprocessing.get_context(method).Pool(2) as pool:
                print(method, pool.map(sum_squares, range(0, 5000, 500)), file=output)
    print("done")
