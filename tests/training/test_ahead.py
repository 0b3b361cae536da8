import threading

import pytest

from textray.training.batches import ahead


@pytest.mark.parametrize("depth", [0, 1, 9])
def test_results_come_in_order_and_an_error_in_its_turn(depth):
    results = ahead(lambda n: 6 // n, [3, 2, 1, 0, 6], depth)
    assert [next(results) for _ in range(3)] == [2, 3, 6]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_work_runs_only_so_far_ahead_and_closing_ends_its_thread():
    done, threads, third = [], set(), threading.Event()

    def work(item):
        done.append(item)
        threads.add(threading.current_thread())
        if item == 2:
            third.set()

    results = ahead(work, range(99), depth=2)
    next(results)
    assert third.wait(60)
    results.close()
    assert done == [0, 1, 2]
    assert not any(thread.is_alive() for thread in threads)
