"""How a run's status records what damage has cost it."""

from mcmc_mpi.storage.status import Status


def lose_draws(status: Status, count: int, thin: int) -> None:
    """Their steps count as warm-up from now on, so that the chains go on from where they are."""
    if count:
        status.warmup_steps = (status.warmup_steps or 0) + count * thin
        status.position["lost_draws"] = lost_draws(status) + count
        if not state_is_lost(status):
            status.complete = status.capped = False  # The same command makes up for them.
        note_losses(status)


def lost_draws(status: Status) -> int:
    return int(status.position.get("lost_draws", 0))


def forget_lost_draws(status: Status) -> None:
    status.position.pop("lost_draws", None)


def note_losses(status: Status) -> None:
    if count := lost_draws(status):
        start = "The run's file was damaged"
        status.report.notes = [
            *(note for note in status.report.notes if not note.startswith(start)),
            f"{start}, and {count:,} draws a chain were lost. The rest are valid, but differ from "
            "an undisturbed run's.",
        ]


def lose_state(status: Status) -> None:
    status.position["lost_state"] = True


def state_is_lost(status: Status) -> bool:
    return bool(status.position.get("lost_state"))
