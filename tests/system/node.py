"""One Ray node on loopback, where `ray start` adds none. It prints what it became, then waits."""

import json
import os
import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._private.utils import write_ray_address

if __name__ == "__main__":
    options = json.loads(sys.argv[1])
    head = "gcs_address" not in options
    free_ports = {"min_worker_port": 0, "max_worker_port": 0, "dashboard_agent_listen_port": 0}
    parameters = RayParams(num_gpus=0, object_store_memory=2**28, **free_ports, **options)
    node = Node(parameters, head=head, shutdown_at_exit=False, spawn_reaper=False)
    if head:
        write_ray_address(node.gcs_address, options["temp_dir"])
    print(json.dumps({"address": node.gcs_address, "dashboard": node.webui_url}), flush=True)
    os.close(sys.stdout.fileno())
    signal.pause()
