"""The summary of a run: a dict that is ready for JSON, and that prints as a table."""

import math
import textwrap
from typing import Any

from mcmc_mpi.analysis import outlook
from mcmc_mpi.analysis.columns import MAX_DRAWS, columns_of, short_derived, thinning
from mcmc_mpi.analysis.diagnostics import Diagnostics
from mcmc_mpi.analysis.verdict import (
    FEW_CHAINS,
    R_HAT_LIMIT,
    Assessment,
    deciding_r_hat,
    diagnose_columns,
)
from mcmc_mpi.storage.layout import WARMUP
from mcmc_mpi.storage.reader import Stored
from mcmc_mpi.tables import printable

_ESTIMATES = ("mean", "sd", "q05", "q50", "q95", "mcse_mean")
_HEADINGS = (*_ESTIMATES, "ess_bulk", "ess_tail", "r_hat")


class Summary(dict[str, Any]):
    """What `summary --json` prints. Its text is the table and the verdict."""

    def __repr__(self) -> str:
        ahead = self["outlook"]
        calls = ahead["calls"] if ahead else self["evaluations"]
        lines = [
            f"{self['sampler']}, seed {self['seed']}: {_count(self['chains'], 'chain')} of "
            f"{_count(self['draws'], 'draw')}, from {_count(calls, 'model call')}",
            "",
        ]
        if self["draws"]:
            lines += [*_table(self["parameters"], self["derived"]), ""]
        if ahead:
            lines += [*(_wrap(sentence, "") for sentence in outlook.sentences(ahead)), ""]
            if ahead["provisional"]:
                title = outlook.provisional_title(len(ahead["provisional"]), ahead)
                lines += [_wrap(f"{title}:", ""), *_table(ahead["provisional"]), ""]
        if self["log_evidence"] is not None:
            error = self["log_evidence_error"]
            spread = "" if error is None else f" +/- {error:.2g}"
            lines.append(f"Log evidence: {self['log_evidence']:.3f}{spread}")
        lines += [_wrap(note, "Note: ") for note in self["notes"]]
        lines.append("Converged." if self["converged"] else "Not converged.")
        lines += [_wrap(warning, "- ") for warning in self["warnings"]]
        return "\n".join(lines)

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(repr(self))


def summarise(stored: Stored, assessment: Assessment) -> Summary:
    status, report = stored.status, stored.status.report
    derived = diagnose_columns(stored, columns_of(short_derived(stored)))
    content = {
        "complete": status.complete,
        "converged": assessment.converged,
        "capped": status.capped,
        "warnings": assessment.warnings,
        "notes": [*report.notes, *_notes(stored, assessment, derived)],
        "evaluations": status.evaluations,
        "nans": status.in_warmup.nans + status.after_warmup.nans,
        "failures": status.in_warmup.failures + status.after_warmup.failures,
        "prior_draws": status.at_prior.calls,
        "prior_draws_lost": status.at_prior.lost,
        "sampler": stored.settings.get("sampler"),
        "seed": stored.settings.get("seed"),
        "chains": stored.chains,
        "draws": stored.draws,
        "thin": stored.settings.get("thin"),
        "warmup": status.warmup_steps,
        "warmup_draws": stored.warmup.length,
        "seconds": status.seconds,
        "log_evidence": report.log_evidence,
        "log_evidence_error": report.log_evidence_error,
        "statistics": report.statistics,
        "parameters": _rows(assessment.parameters),
        "derived": _rows(derived),
        "outlook": outlook.of_run(stored),
    }
    return Summary(_plain(content))


def _rows(found: dict[str, Diagnostics]) -> dict[str, dict[str, float]]:
    return {name: {key: getattr(row, key) for key in _HEADINGS} for name, row in found.items()}


def _plain(value: Any) -> Any:
    """The value in JSON's own types, which have no NaN or infinity."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _notes(stored: Stored, assessment: Assessment, derived: dict[str, Diagnostics]) -> list[str]:
    notes = []
    if (step := thinning(stored)) > 1:
        notes.append(
            f"Past {MAX_DRAWS:,} draws the summary thins: it uses one draw in {step}, so the "
            "whole run's ESS may be higher."
        )
    rows = assessment.parameters.values()
    if stored.chains > FEW_CHAINS and any(row.r_hat >= R_HAT_LIMIT for row in rows):
        worst = max(deciding_r_hat(row, stored.chains) for row in rows)
        notes.append(
            "Short chains can have a high r_hat by chance, so the verdict uses its counterpart for "
            f"many chains, which is at most {worst:.3f}."
        )
    if count := stored.warmup.length:
        group = f", and in the file's group {WARMUP}posterior" if stored.path else ""
        notes.append(
            f"The sampler went back to learning, so {_count(count, 'earlier draw')} a chain "
            f"count as warm-up: they are in result.warmup_draws{group}."
        )
    if edited := stored.status.edited:
        notes.append(f"The model's source was changed during the run: {', '.join(edited)}.")
    early = stored.status.in_warmup
    if early.nans or early.failures:
        notes.append(
            f"Of {early.calls:,} calls in warm-up, {early.nans:,} returned NaN and "
            f"{early.failures:,} failed."
        )
    if stored.draws:
        short = short_derived(stored)
        notes += [
            f"{name} ({math.prod(shape):,} values) is too long for the table: plot or export it."
            for name, shape in stored.derived.items()
            if name not in short
        ]
        if blank := [name for name, row in derived.items() if math.isnan(row.mean)]:
            notes.append(f"Some draws are NaN or infinite, so no figures for: {', '.join(blank)}.")
    return notes


def _table(*groups: dict[str, dict[str, float | None]]) -> list[str]:
    cells = [["", *next(iter(groups[0].values()))]]
    for group in filter(None, groups):
        if len(cells) > 1:
            cells.append([""] * len(cells[0]))
        cells += [[printable(name), *_figures(row)] for name, row in group.items()]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])]).rstrip()
        for name, *figures in cells
    ]


def _figures(row: dict[str, float | None]) -> list[str]:
    """Estimates get the decimals that show three digits of the posterior's width."""
    width = (row["q95"] or 0) / 3 - (row["q05"] or 0) / 3 or abs(row["mean"] or 1)
    last_place = math.floor(math.log10(abs(width))) - 2
    formats = {"mcse_mean": ".2g", "ess_bulk": ".0f", "ess_tail": ".0f", "r_hat": ".3f"}
    figures = []
    for key, value in row.items():
        if value is None:
            figures.append("-")
        elif key in formats:
            figures.append(format(value, formats[key] if abs(value) < 1e12 else ".2g"))
        elif last_place >= -7 and abs(value) < 1e9:
            figures.append(f"{value:z.{max(-last_place, 0)}f}")
        else:
            digits = math.floor(math.log10(abs(value) or abs(width))) - last_place
            figures.append(f"{value:.{min(max(digits, 1), 12)}e}")
    return figures


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _wrap(sentence: str, lead: str) -> str:
    return textwrap.fill(
        printable(sentence),
        width=100,
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    )
