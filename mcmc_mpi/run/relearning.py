"""What becomes of a run's status when its sampler learns again, after some draws were kept.

The wish is noted first, so that a stop while the file is rebuilt leaves a run that can go on.
"""

from mcmc_mpi.findings import Report, Tally
from mcmc_mpi.model import witnesses
from mcmc_mpi.storage import losses
from mcmc_mpi.storage.status import Status


def ask_for(status: Status) -> None:
    status.position["learn_again"] = True


def is_due(status: Status) -> bool:
    return "learn_again" in status.position


def return_to_warmup(status: Status) -> None:
    position = status.position
    for name in "learn_again", "kept_since", "rule", "check", "ess":
        position.pop(name, None)
    losses.forget_lost_draws(status)
    status.draws, status.report, status.prospect = 0, Report(), None
    status.warmup_steps = position.get("earlier_steps")  # The rest are added when warm-up ends.
    status.in_warmup.add(status.after_warmup)
    status.after_warmup, status.in_search = Tally(), Tally()
    # The examples from after warm-up make room for new ones.
    status.incidents = [incident for incident in status.incidents if incident.warmup]
    late = [witness for witness in status.witnesses if not witness.warmup]
    status.witnesses = [witness for witness in status.witnesses if witness.warmup]
    witnesses.remember(status.witnesses, late, warmup=True)
