"""Tells how long a live source's frames were held up on their way, from the pace at which they come.

A frame is late by as much as the wait for it exceeded the source's own step from the frame before. So after a stall,
held frames are late by the length of the stall, and a backlog works that off frame by frame.

A source that only paused, or whose clock is a little slow, would then be late for ever. A backlog gives itself away by
coming faster or slower than the source's pace, so lateness is forgiven once frames have kept that pace for a while.

A source that slows down while its stamps keep their step looks just like a link that cannot keep up. Only a new
connection tells them apart: it drops a link's backlog, so the stamps leap ahead.
"""

import math
from dataclasses import dataclass

_SPELL_S = 0.4
_SLOWEST_PACE, _FASTEST_PACE = 2 / 3, 1.15  # seconds of the source in a second here
_SPELLS_TO_TRUST_STAMPS = 2
_SLOW_SPELLS_TO_RECONNECT = 6
_MOST_BUSY = 0.9  # a reader that hardly ever waits for a frame has a backlog of its own making
_STEADY_RATIO = 1.25  # two spells whose frame rates differ by less show the source's rate
_LONGEST_WAIT_S = 0.25  # until that rate is known, any longer wait is taken for a stall


@dataclass
class _Spell:
    """A short run of frames, over which the pace is measured."""

    frames: int = 0
    elapsed_s: float = 0.0
    stamped_s: float = 0.0
    busy_s: float = 0.0
    least_late_s: float = math.inf


class Lateness:
    """The state of one source, through all its connections."""

    def __init__(self, opened_s: float) -> None:
        """The first frame may have come at any moment since `opened_s`, by time.monotonic."""
        self._arrived_s, self._stamp_s, self._late_s = opened_s, math.nan, 0.0
        self._spell: _Spell | None = None
        self._interval_s = 0.0  # between the source's frames, once that is known
        self._last_interval_s = 0.0  # between those of the last spell
        self._spells_in_step = 0  # in a row, in which the stamps kept real time
        self._slow_spells = 0  # in a row, in which trusted stamps fell behind
        self._doubted_delay_s: float | None = None  # arrival less stamp, when the last connection was given up

    @property
    def needs_new_connection(self) -> bool:
        return self._doubted_delay_s is not None and not math.isnan(self._stamp_s)

    def update(self, arrived_s: float, stamp_s: float, busy_s: float) -> float:
        """The next frame's lateness. `stamp_s` is NaN if it has none, and `busy_s` was spent on the frame before."""
        gap_s = arrived_s - self._arrived_s
        stamped_s = stamp_s - self._stamp_s if stamp_s > self._stamp_s else 0.0
        if math.isnan(self._stamp_s) and not math.isnan(stamp_s):  # a connection's first stamp
            self._settle_doubt(arrived_s - stamp_s)
        self._arrived_s, self._stamp_s = arrived_s, stamp_s
        if not (spell := self._spell):
            self._spell, self._late_s = _Spell(), gap_s
            return gap_s
        self._late_s = max(self._late_s + gap_s - self._step_s(stamped_s, gap_s - busy_s), 0.0)
        spell.frames += 1
        spell.elapsed_s += gap_s
        spell.stamped_s += stamped_s
        spell.busy_s += busy_s
        spell.least_late_s = min(spell.least_late_s, self._late_s)
        if spell.elapsed_s >= _SPELL_S:
            self._spell = _Spell()
            if spell.busy_s < _MOST_BUSY * spell.elapsed_s:
                self._review(spell)
        return self._late_s

    @property
    def _trusts_stamps(self) -> bool:
        return self._spells_in_step >= _SPELLS_TO_TRUST_STAMPS

    def _step_s(self, stamped_s: float, waited_s: float) -> float:
        """How long after the frame before it the source made this one."""
        if stamped_s and self._trusts_stamps:
            return stamped_s
        return self._interval_s or max(stamped_s, waited_s if waited_s < _LONGEST_WAIT_S else 0.0)

    def _review(self, spell: _Spell) -> None:
        self._learn_interval(spell)
        if not self._trusts_stamps:
            in_step = 1 / _FASTEST_PACE < spell.stamped_s / spell.elapsed_s < _FASTEST_PACE
            self._spells_in_step = self._spells_in_step + 1 if in_step else 0
        counted_s = spell.frames * self._interval_s
        source_s = (spell.stamped_s or counted_s) if self._trusts_stamps else (counted_s or spell.stamped_s)
        if _SLOWEST_PACE < source_s / spell.elapsed_s < _FASTEST_PACE:
            self._late_s -= spell.least_late_s  # the rest is the wait for the frames that are sent in one piece
        is_slow = self._trusts_stamps and 0 < spell.stamped_s / spell.elapsed_s <= _SLOWEST_PACE
        self._slow_spells = self._slow_spells + 1 if is_slow else 0
        if self._slow_spells >= _SLOW_SPELLS_TO_RECONNECT and not math.isnan(self._stamp_s):
            self._doubted_delay_s = self._arrived_s - self._stamp_s

    def _settle_doubt(self, delay_s: float) -> None:
        if self._doubted_delay_s is None:
            return
        if delay_s >= self._doubted_delay_s:  # there was no backlog to drop
            self._spells_in_step = 0
        self._doubted_delay_s, self._slow_spells = None, 0

    def _learn_interval(self, spell: _Spell) -> None:
        interval_s = spell.elapsed_s / spell.frames
        steady = 1 / _STEADY_RATIO < self._last_interval_s / interval_s < _STEADY_RATIO
        catching_up = interval_s < self._interval_s and spell.least_late_s > interval_s
        if steady and not catching_up:
            self._interval_s = interval_s
        self._last_interval_s = interval_s
