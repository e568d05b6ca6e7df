"""Timing and table output that all benchmarks share."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial


def measure_milliseconds(run, min_runs=7, min_seconds=1):
    """Return the shortest time of `run`, after one warm-up call that is not timed."""
    run()
    times, deadline = [], time.perf_counter() + min_seconds
    while len(times) < min_runs or time.perf_counter() < deadline:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return 1000 * min(times)


def run_interleaved(timers, rounds=5):
    """Return each timer's minimum. Interleaving them cancels drift in the machine's speed."""
    times_by_round = [[timer() for timer in timers] for _ in range(rounds)]
    return list(map(min, zip(*times_by_round, strict=True)))


def time_implementations(builders, case):
    """Return each implementation's shortest time on `case`, measured in its own process."""
    with ExitStack() as stack:
        workers = [stack.enter_context(_create_worker()) for _ in builders]
        pairs = zip(workers, builders, strict=True)
        for future in [worker.submit(_warm_up, build, case) for worker, build in pairs]:
            future.result()
        return run_interleaved([partial(_time_worker, worker) for worker in workers])


def run_in_new_process(function, *arguments):
    """Return `function(*arguments)`, isolated from this process's threads and memory."""
    with _create_worker() as worker:
        return worker.submit(function, *arguments).result()


def _create_worker():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _warm_up(build, case):
    global _run_batch
    _run_batch = build(case)
    _run_batch()


def _time_worker(worker):
    time.sleep(0.1)  # lets the previous implementation's threads stop spinning
    return worker.submit(_time_batch).result()


def _time_batch():
    return measure_milliseconds(_run_batch, min_runs=2, min_seconds=0.2)


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(*cells):
    print_row(*cells)
    print_row(*["---"] * len(cells))
