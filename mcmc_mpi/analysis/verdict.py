"""Decide whether a run has converged, and say in plain words what to do next."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from mcmc_mpi.analysis.columns import Column, columns_of, stream, thinning
from mcmc_mpi.analysis.diagnostics import Diagnostics, diagnose
from mcmc_mpi.findings import Tally
from mcmc_mpi.storage.reader import Stored
from mcmc_mpi.storage.status import Status
from mcmc_mpi.tables import printable

R_HAT_LIMIT = 1.01
ESS_FLOOR = 400
FEW_CHAINS = 32  # Up to this many, plain R-hat rules.
MIN_DRAWS = 10  # With fewer, the ESS estimate looks at no correlation at all.

# Proposals fall roughly where the posterior is, so a share of lost calls stands for at least that
# share of its mass. 1% moves a 5% quantile by one standard error at the ESS floor.
DISTORTING_SHARE = 0.01

_DRIFT_ERRORS = 4  # A common drift counts when it is beyond chance,
_DRIFT_SIZE = 0.05  # and in standard deviations as large as the mean's error at the ESS floor.
_FAR_APART = 1.1  # Above this R-hat, the ESS says little of how many draws are needed.
_BLIND_GROWTH = 3.0
_MARGIN = 1.05  # So that the next check usually passes, rather than half of the time.


@dataclass
class Assessment:
    """The verdict on a run's parameters."""

    converged: bool
    warnings: list[str]
    min_ess_bulk: float  # 0 where there is no estimate.
    shortfall: float  # The factor by which the draws must grow; 1 where they are enough.
    hopeless: bool  # More draws cannot help.
    parameters: dict[str, Diagnostics]


def diagnose_columns(stored: Stored, columns: list[Column]) -> dict[str, Diagnostics]:
    found = map(diagnose, stream(stored, columns, thinning(stored)))
    return dict(zip((column.name for column in columns), found, strict=True))


def assess(stored: Stored) -> Assessment:
    """Converged means complete, with R-hat, ESS, `ess_wanted` and every other check met."""
    status = stored.status
    found = diagnose_columns(stored, columns_of(stored.parameters))
    problems, shortfall = _judge_draws(stored, found)
    lost, calls = status.proposals.lost, status.proposals.calls
    tolerated = DISTORTING_SHARE * calls
    distorted = lost > tolerated
    hopeless = lost > tolerated + 6 * math.sqrt(tolerated) + 10  # Far beyond chance.
    hopeless |= status.report.hopeless
    converged = status.complete and not (problems or distorted or status.report.warnings)

    warnings = []
    if not status.complete:
        stage = "unfinished" if stored.draws else "unfinished, with no draws kept yet"
        warnings.append(
            f"The run is {stage}. If it has stopped, run the same command again to resume it."
        )
    elif status.capped and hopeless:
        warnings.append("The run stopped without converging, since more draws cannot help.")
    elif status.capped and not converged:
        warnings.append(
            f"The run reached its cap of {stored.draws:,} draws a chain without converging. "
            "A larger --draws raises the cap and extends the run."
        )
    if (status.complete or stored.draws) and not status.report.hopeless:
        warnings += problems
    warnings += status.report.warnings
    warnings += _lost_calls(status, list(found), distorted)
    if stored.chains == 1 and stored.draws:
        warnings.append(
            "One chain can be compared only with itself, half against half, and cannot reveal "
            "another mode. Use --chains 4 or more."
        )
    return Assessment(
        converged=converged,
        warnings=warnings,
        min_ess_bulk=min(_or(row.ess_bulk, 0) for row in found.values()),
        shortfall=shortfall,
        hopeless=hopeless,
        parameters=found,
    )


def deciding_r_hat(row: Diagnostics, chains: int) -> float:
    """Plain R-hat, or its counterpart for many short chains where that applies."""
    plain = _or(row.r_hat_split, math.inf)
    return plain if chains <= FEW_CHAINS else min(plain, _or(row.r_hat_lasting, math.inf))


def _judge_draws(stored: Stored, found: dict[str, Diagnostics]) -> tuple[list[str], float]:
    """What is wrong with the draws, and the factor by which they must grow."""
    if stored.draws < MIN_DRAWS:
        problem = f"{stored.draws} draws a chain are too few to judge. Use a larger --draws."
        return [problem], max(MIN_DRAWS / max(stored.draws, 1), _BLIND_GROWTH)
    # Nearly all draws may rightly be one value, the edge of a wide prior. The chains then agree.
    still = [
        n for n, row in found.items() if not (row.q05 < row.q95 or row.r_hat_split < _FAR_APART)
    ]
    if still:
        problem = (
            f"The draws of {_some(still)} hardly move, or are not finite. Check the model and "
            "its priors, and use a longer --warmup, or for mh and ram a smaller --scale."
        )
        return [problem], _BLIND_GROWTH

    def each(figure: Callable[[Diagnostics], float]) -> dict[str, float]:
        return {name: figure(row) for name, row in found.items()}

    wanted = max(stored.status.ess_wanted or 0, ESS_FLOOR)
    r_hat = each(lambda row: deciding_r_hat(row, stored.chains))
    bulk, tail = each(lambda row: _or(row.ess_bulk, 1)), each(lambda row: _or(row.ess_tail, 1))
    apart = sorted((n for n in found if r_hat[n] >= R_HAT_LIMIT), key=lambda n: -r_hat[n])
    drifting = [
        name
        for name, row in found.items()
        if stored.chains > FEW_CHAINS
        and row.drift_errors > _DRIFT_ERRORS
        and row.drift > _DRIFT_SIZE
    ]

    growth = max(
        wanted / min(bulk.values()),
        ESS_FLOOR / min(tail.values()),
        *(_growth_for_r_hat(found[name], stored.chains) for name in apart),
        1.5 if drifting else 0,
    )
    far_apart = max(r_hat.values()) > _FAR_APART
    if far_apart:
        growth = min(growth, _BLIND_GROWTH)
    shortfall = growth * _MARGIN
    more = "a larger --draws" if far_apart else f"--draws {_round_up(stored.draws * shortfall)}"

    problems = []
    if apart:
        kind = "R-hat" if stored.chains <= FEW_CHAINS else "many-chain R-hat"
        advice = f"Extend the run with {more}."
        if far_apart:
            advice += " If they still disagree, start again with a longer --warmup"
            if stored.settings.get("sampler") != "tempering":
                advice += ", or with --sampler tempering in case there are separate modes"
            advice += ", and check that the posterior is proper."
        problems.append(
            f"The chains disagree on {_some(apart)}: {kind} is up to {r_hat[apart[0]]:.3f} and "
            f"should be under {R_HAT_LIMIT}. {advice}"
        )
    if drifting:
        problems.append(
            f"The chains are still drifting together in {_some(drifting)}. Start again with a "
            "longer --warmup."
        )
    for kind, sizes, floor in (("Bulk", bulk, wanted), ("Tail", tail, ESS_FLOOR)):
        if low := sorted((n for n in found if sizes[n] < floor), key=sizes.__getitem__):
            advice = "" if problems else f" Extend the run with {more}."
            problems.append(
                f"{kind} ESS is as low as {min(round(sizes[low[0]]), floor - 1):,} for "
                f"{_some(low)} and should be at least {floor:,}.{advice}"
            )
    return problems, shortfall if problems else 1.0


def _growth_for_r_hat(row: Diagnostics, chains: int) -> float:
    """R-hat's excess over 1 falls with the draws, and its counterpart's with their square."""
    allowed = R_HAT_LIMIT - 1
    plain = (_or(row.r_hat_split, math.inf) - 1) / allowed
    if chains <= FEW_CHAINS:
        return plain
    return min(plain, math.sqrt((_or(row.r_hat_lasting, math.inf) - 1) / allowed))


def _lost_calls(status: Status, names: list[str], distorted: bool) -> list[str]:
    """A sentence each on the proposals after warm-up that gave NaN and that failed."""
    tally = status.proposals
    sentences = []
    for kind, count, verb in (
        ("nan", tally.nans, "returned NaN"),
        ("failure", tally.failures, "failed"),
    ):
        if not count:
            continue
        sentence = (
            f"The model {verb} in {count:,} of {tally.calls:,} calls after warm-up "
            f"({100 * count / max(tally.calls, count):.3g}%), which counted as zero density"
        )
        examples = [incident for incident in status.incidents if incident.kind == kind]
        if examples:
            example = min(examples, key=lambda incident: incident.warmup)
            values = [f"{n}={v:.6g}" for n, v in zip(names, example.parameters, strict=False)]
            sentence += f", for example at {_some(values, 12)}"
            if example.message.strip():
                sentence += f" ({example.message.strip().splitlines()[-1][:200]})"
        if distorted:
            sentence += (
                ". That many could distort the posterior: mend the model or narrow the priors, or "
                "return -inf where parameters are truly impossible"
            )
        sentences.append(printable(f"{sentence}."))
    return sentences + _failing_prior(status)


def _failing_prior(status: Status) -> list[str]:
    """Chains learn to stay away from where the model fails, so few lost calls prove nothing."""
    lost, drawn = status.in_warmup.lost + status.after_warmup.lost, status.at_prior
    if not lost:
        return []
    found = f"in {lost:,} of all {status.evaluations:,} calls, on an unknown share of the prior"
    if drawn.calls:
        share = _about(drawn)
        if not drawn.lost:
            share = f"probably less than {math.ceil(100 - 100 * 0.05 ** (1 / drawn.calls))}%"
        found = f"on {share} of the prior ({drawn.lost:,} of {drawn.calls:,} draws from it)"
    elif (starts := status.at_starts).lost:
        tried = f"{starts.lost:,} of {starts.calls:,} starts tried"
        found = f"on {_about(starts)} of the prior, its tails aside ({tried})"
    return [
        f"The model gives NaN or fails {found}. The posterior leaves that part out, and the run "
        "cannot tell whether it would fit the data."
    ]


def _about(tally: Tally) -> str:
    percent = 100 * tally.lost / tally.calls
    return f"about {percent:.0f}%" if percent >= 1 else "under 1%"


def _or(value: float, instead: float) -> float:
    return instead if math.isnan(value) else value


def _some(names: list[str], most: int = 3) -> str:
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def _round_up(number: float) -> int:
    unit: int = 10 ** max(len(str(int(number))) - 2, 0)
    return math.ceil(number / unit) * unit
