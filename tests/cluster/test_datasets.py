import time

from textray.cluster import datasets


def test_results_can_come_in_the_order_of_their_items(cluster):
    def slept(seconds):
        time.sleep(seconds)
        return seconds

    assert list(datasets.map_in_order(slept, [2, 0, 0.1, 0])) == [2, 0, 0.1, 0]
