"""Copies the sound part of a damaged file to a new one."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from mcmc_mpi.arrays import Arrays, Ints
from mcmc_mpi.errors import InputError
from mcmc_mpi.storage import losses
from mcmc_mpi.storage.content import Checkpoint, Content, Draws, joined
from mcmc_mpi.storage.format1 import Format1
from mcmc_mpi.storage.format2 import Format2
from mcmc_mpi.storage.index import Index
from mcmc_mpi.storage.layout import Header, chunk_shape
from mcmc_mpi.storage.medium import Damaged, Medium
from mcmc_mpi.storage.reader import open_stream, open_unchecked, reading
from mcmc_mpi.storage.writer import Writer

_ZEROS = 2**22


@dataclass
class Recovery:
    """What `recover` saved. It prints as a few sentences."""

    path: Path
    draws: int  # Per chain.
    lost_draws: int
    resumable: bool
    checked: bool  # Whether the file had checksums to go by.
    lost_observed: list[str] = field(default_factory=list)
    lost_warmup_draws: int = 0

    def __str__(self) -> str:
        total = self.draws + self.lost_draws
        lines = [f"{self.path} holds {self.draws:,} of {total:,} draws a chain."]
        if not self.checked:
            lines.append("The file had no checksums to go by: all that could be read was copied.")
        if self.lost_observed:
            lines.append(
                f"The observed data of {', '.join(map(repr, self.lost_observed))} is lost."
            )
        if self.lost_warmup_draws:
            lines.append(
                f"Of the stored warm-up, {self.lost_warmup_draws:,} draws a chain are lost."
            )
        if self.resumable:
            lines.append("To go on, give it as the --output of the run's own command.")
        else:
            lines.append("The sampler's state is lost, so the run can be read but not resumed.")
        return "\n".join(lines)


def recover(damaged: str | os.PathLike[str], output: str | os.PathLike[str]) -> Recovery:
    """Write every sound draw of a damaged file to a new one, which resumes where that is possible.

    A draw is kept if it is sound in every variable and chain. The damaged file is left as it is.
    """
    target = Path(output)
    _require_new(target)
    with reading(damaged), open_stream(damaged) as stream:
        try:
            content = _best_save(Medium(stream, Path(damaged)))
        except Damaged as error:
            raise InputError(
                f"nothing can be recovered from {damaged}, which is damaged in {error.part}"
            ) from None
        with contextlib.closing(content):
            return _copy(content, target)


def _require_new(target: Path) -> None:
    try:
        target.lstat()
    except FileNotFoundError:
        if target.parent.is_dir():
            return
        problem = f"the folder {target.parent} does not exist"
        raise InputError(f"cannot write {target}: {problem}") from None
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror}") from None
    raise InputError(f"{target} exists: recover writes only a new file")


def _best_save(medium: Medium) -> Format1 | Format2:
    """The newest save with a sound state, or else the newest. The counter plays no part."""
    index = Index.any_sound(medium)
    if index is None:
        return open_unchecked(medium, may_be_cut=True)
    saves = []
    for slot in range(2):
        with contextlib.suppress(Damaged):
            save = Format2(medium, index)
            save.load_slot(slot)
            saves.append(save)
    if not saves:
        raise medium.damaged("the run's status")
    return max(saves, key=lambda save: (_has_state(save), save.commits))


def _is_sound(check: Callable[..., object], *arguments: object) -> bool:
    try:
        check(*arguments)
    except Damaged:
        return False
    return True


def _has_state(content: Content) -> bool:
    sound = _is_sound(lambda: (content.kept(), content.work(), sum(map(len, content.state()))))
    return sound and not losses.state_is_lost(content.status)


def _sound_spans(header: Header, draws: Draws, capacity: int) -> list[range]:
    stored, bad = draws.length, set()
    for name, shape in header.variables.items():
        length = chunk_shape(header, name, capacity)[1]
        for start in range(0, stored, length):
            block = range(stored)[start : start + length]
            if not _is_sound(draws.read, name, [range(header.chains), block, *map(range, shape)]):
                bad.add((block.start, block.stop))
    spans, start = [], 0
    for first, stop in [*sorted(bad), (stored, stored)]:
        spans.append(range(start, first))
        start = max(start, stop)
    return spans


def _sound_draws(content: Format1 | Format2, resumable: bool) -> Draws:
    """With those that only some chains have, if a resume can use them."""
    stored = content.status.draws
    spans = _sound_spans(content.header, Draws(stored, content.read), content.capacity)
    if resumable and _is_sound(content.verify_ahead):
        spans.append(range(stored, int(content.kept().max())))
    return joined([(content.read, span) for span in spans])


def _sound_warmup(content: Content) -> Draws:
    draws = content.warmup
    spans = _sound_spans(content.header, draws, max(1, draws.length))
    return joined([(draws.read, span) for span in spans])


def _sound_observed(content: Format1 | Format2) -> tuple[Arrays, list[str]]:
    observed, lost = {}, []
    for name in content.observed_names():
        try:
            observed[name] = content.observed_series(name)
        except Damaged:
            lost.append(name)
    return observed, lost


def _copy(content: Format1 | Format2, target: Path) -> Recovery:
    header, status, stored = content.header, content.status, content.status.draws
    resumable = _has_state(content)
    (sound, read), warmup = _sound_draws(content, resumable), _sound_warmup(content)
    kept: Ints = np.full(header.chains, stored)
    # The chains go on from where they are, so each must give up the same number of draws.
    if resumable and sound >= np.ptp(content.kept()):
        kept = content.kept()
    else:
        resumable = False
        losses.lose_state(status)
    lost = int(kept.max()) - sound
    losses.lose_draws(status, lost, header.settings["thin"])
    kept = kept - lost
    status.draws = int(kept.min())
    observed, lost_observed = _sound_observed(content)
    state = content.state() if resumable else _zeros(header.state_bytes)
    checkpoint = Checkpoint(status, state, content.work() if resumable else {}, kept)
    with contextlib.closing(Writer(target, header, observed)) as writer:
        writer.rebuild(max(1, sound), checkpoint, lambda: None, read, warmup=warmup)
    checked = isinstance(content, Format2)
    path = writer.path or target
    found = Recovery(path, status.draws, stored - status.draws, resumable, checked, lost_observed)
    found.lost_warmup_draws = content.warmup.length - warmup.length
    return found


def _zeros(size: int) -> Iterator[bytes]:
    return (bytes(min(_ZEROS, size - start)) for start in range(0, size, _ZEROS))
