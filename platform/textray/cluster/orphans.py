"""The workers' reservation outlives a DDP trial that is killed, and would starve all later work.

Ray Train has a cleaner for this, but it needs a dashboard.
"""

import time

import ray
from ray._private.state import actors, state
from ray.core.generated.gcs_pb2 import PlacementGroupTableData  # type: ignore[attr-defined]
from ray.util.placement_group import PlacementGroup, remove_placement_group


def release(wait_seconds: float = 0) -> None:
    """Remove this job's reservations whose controller is dead, or dies within the wait."""
    deadline = time.monotonic() + wait_seconds
    while _sweep() and time.monotonic() < deadline:
        time.sleep(0.2)


def _sweep() -> int:
    """It returns the number that live controllers still hold."""
    held, job = 0, ray.get_runtime_context().get_job_id()
    for row in state._connect_and_get_accessor().get_placement_group_table():
        group = PlacementGroupTableData.FromString(row)
        if group.creator_job_id.hex() != job or group.state == group.REMOVED:
            continue
        creator = actors(group.creator_actor_id.hex())
        if creator.get("ActorClassName") != "TrainController":
            continue
        if creator["State"] == "DEAD":
            remove_placement_group(PlacementGroup(ray.PlacementGroupID(group.placement_group_id)))
        else:
            held += 1
    return held
