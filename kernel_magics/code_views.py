"""The data behind the IR and Profile tabs. A listing goes out coloured, a page at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import accumulate, groupby
from typing import Any, NamedTuple

from diffsl_lab import inspection
from diffsl_lab.inspection import Span
from kernel_magics.colouring import colour
from kernel_magics.session import ReportProgress, Session

Data = dict[str, Any]

_LINES_A_PAGE = 800
_MOST_KERNELS_LISTED = 1000
_MOST_LINES_PROFILED = 2000
_CONTEXT = 3
"""The unchanged lines that a diff keeps on each side of a change."""
_PROFILE_PATIENCE = 8
"""Seconds for which a solve is followed, in each of the two runs of a profile."""


class _Line(NamedTuple):
    text: str
    span: Span | None = None
    change: str = ""
    """In a diff "+" or "-", or "…" where it stands for the lines whose spans are `folded`."""
    is_remark: bool = False
    folded: frozenset[Span | None] = frozenset()


class CodeViews:
    """A `choice` holds the arguments of `inspection.code_listing`, or has the stage "passes"."""

    def __init__(self, session: Session, report_progress: ReportProgress) -> None:
        self._session, self._report_progress = session, report_progress
        self._model, self._previous = session.model, session.previous
        self._latest: tuple[object, list[_Line], Data] | None = None
        self._passes: tuple[object, list[inspection.Pass]] | None = None
        self._profiled: tuple[int, Data] | None = None
        self.views: dict[str, Callable[..., Any]] = {
            "kernels": self.kernels,
            "code": self.code,
            "locate": self.locate,
            "profile": self.profile,
        }

    def kernels(self) -> Data:
        build, layouts = self._model.build, self._model.layouts
        with_code = {*build.compiled, *build.reused}
        names = [name for name in layouts if name in with_code] or list(layouts)
        names.sort(key=lambda name: name != "F")
        listed, can_solve = names[:_MOST_KERNELS_LISTED], not self._session.missing
        return {
            "kernels": [{"name": name, "span": self._spans[name]} for name in listed],
            "unlisted": len(names) - len(listed),
            "solver": can_solve and "solver" not in layouts,
            "sweep": can_solve and "sweep" not in layouts,
            "comparable": self._previous is not None,
        }

    def code(self, choice: Data, diff: bool, page: int, step: int = 0) -> Data:
        lines, facts = self._shown(choice, diff, step)
        shown = lines[page * _LINES_A_PAGE :][:_LINES_A_PAGE]
        coloured = colour([line.text for line in shown], facts["language"])
        return facts | {
            "lines": [
                ([("comment", line.text)] if line.is_remark else tokens, line.span, line.change)
                for tokens, line in zip(coloured, shown, strict=True)
            ],
            "first": page * _LINES_A_PAGE,
            "page": page,
            "pages": -(-len(lines) // _LINES_A_PAGE),
        }

    def locate(self, choice: Data, diff: bool, step: int, line: Span, offset: int | None) -> Data:
        """Find the code of a line of source, or best of the token at `offset`.

        The reply has its `page` and the `span` that it bears; or else the `tensor` that it is in.
        """
        lines, _ = self._shown(choice, diff, step)
        first: dict[Span, int] = {}
        for at, each in enumerate(lines):
            if each.span:
                first.setdefault(each.span, at)
        # The span that each one's code bears: its own, unless its loop was merged into another.
        borne = {span: span for span in first} | self._stand_ins
        found = [span for span in borne if _overlap(span, line) and borne[span] in first]
        if not found:
            if any(span and _overlap(span, line) for each in lines for span in each.folded):
                return {"isFolded": True}
            names = (name for name, span in self._spans.items() if _overlap(span, line))
            return {"tensor": next(names, None)}

        if around := [
            span for span in found if offset is not None and span.start <= offset < span.end
        ]:
            within = [span for span in around if span.start >= line[0]]
            best = min(within or around, key=lambda span: span.end - span.start)
        else:
            within = [span for span in found if span.start >= line[0]]
            best = min(within or found, key=lambda span: first[borne[span]])
        page = first[borne[best]] // _LINES_A_PAGE
        return {"page": page, "span": borne[best], "isShared": borne[best] != best}

    def profile(self, again: bool = False) -> Data:
        revision = self._session.revision
        if again or self._profiled is None or self._profiled[0] != revision:
            self._profiled = revision, self._measure()
        return self._profiled[1]

    def _measure(self) -> Data:
        session = self._session
        found = inspection.time_profile(
            self._model,
            session.t,
            session.values,
            self._report_progress,
            _PROFILE_PATIENCE,
            **session.options,
        )
        texts = self._model.ast.source.text.split("\n")
        starts = [0, *accumulate(len(text) + 1 for text in texts)]
        ranked = sorted(found.lines.items(), key=lambda pair: -pair[1])
        notes = list(found.notes)
        if len(ranked) > _MOST_LINES_PROFILED:
            notes.append(f"Only the {_MOST_LINES_PROFILED:,} slowest lines have a share shown.")
        return {
            "lines": [
                (at, share, *starts[at - 1 : at + 1]) for at, share in ranked[:_MOST_LINES_PROFILED]
            ],
            "parts": found.parts,
            "seconds": found.seconds,
            "span": (session.t0, session.end),
            "method": found.method,
            "notes": notes,
        }

    @cached_property
    def _spans(self) -> dict[str, Span]:
        return {name: layout.span for name, layout in self._model.layouts.items()} | {
            each.name: each.span for each in self._model.ast.definitions
        }

    @cached_property
    def _stand_ins(self) -> dict[Span, Span]:
        return inspection.stand_ins(self._model)

    def _shown(self, choice: Data, diff: bool, step: int) -> tuple[list[_Line], Data]:
        """Return all the lines and what is said of them. They are kept, for turning pages."""
        if self._latest is None or self._latest[0] != (choice, diff, step):
            is_pass = choice["stage"] == "passes"
            made = self._pass(choice, step) if is_pass else self._listing(choice, diff)
            self._latest = (choice, diff, step), *made
        return self._latest[1:]

    def _listing(self, choice: Data, diff: bool) -> tuple[list[_Line], Data]:
        listing = inspection.code_listing(self._model, **choice)
        if not diff or self._previous is None:
            return _compared(None, listing)
        try:
            before = inspection.code_listing(self._previous, **choice)
        except (KeyError, ValueError):  # The earlier model had no such tensor, or no solver.
            before = inspection.Listing([], [], listing.language)
        return _compared(before, listing)

    def _pass(self, choice: Data, step: int) -> tuple[list[_Line], Data]:
        wanted = choice["name"], choice["target"], choice["derivative"]
        if self._passes is None or self._passes[0] != wanted:
            self._passes = wanted, inspection.code_passes(self._model, *wanted)
        passes = self._passes[1]
        step = min(step, len(passes) - 1)
        lines, facts = _compared(passes[step].before, passes[step].listing, with_data=False)
        steps = [(each.title, each.is_ours) for each in passes]
        return lines, facts | {"steps": steps, "step": step, "note": passes[step].sentence}


def _compared(
    before: inspection.Listing | None, after: inspection.Listing, with_data: bool = True
) -> tuple[list[_Line], Data]:
    """Return the lines of `after`, as a diff if there is a `before`, and what is said of them."""
    facts = {
        "language": after.language,
        "loops": [loop._asdict() for loop in after.loops],
        "length": len(after.lines),
        "note": after.note,
    }
    lines = _lines(after, with_data)
    if before is None:
        return lines, facts
    old = _lines(before, with_data)
    marked = []
    for is_remark in (False, True):
        was, now = ([line for line in each if line.is_remark == is_remark] for each in (old, lines))
        texts = [line.text for line in was], [line.text for line in now]
        marked += [
            was[at]._replace(span=None, change=sign)
            if sign == "-"
            else now[at]._replace(change=sign)
            for sign, at in inspection.changes(*texts, "text" if is_remark else after.language)
        ]
    counts = {sign: sum(line.change == sign for line in marked) for sign in "+-"}
    in_code = any(line.change and not line.is_remark for line in marked)
    facts |= {"changes": counts | {"inCode": in_code}}
    return (list(_folded(marked)) if any(counts.values()) else marked), facts


def _overlap(one: Span, other: Span) -> bool:
    return one[0] < other[1] and other[0] < one[1]


def _lines(listing: inspection.Listing, with_data: bool) -> list[_Line]:
    lines = list(map(_Line, listing.lines, listing.spans))
    if with_data and listing.data:
        data = [("", None), ("Data", None), *((f"  {text}", span) for text, span in listing.data)]
        lines += [_Line(text, span, is_remark=True) for text, span in data]
    return lines


def _folded(lines: list[_Line]) -> Iterator[_Line]:
    """Put removed lines before added ones, and one line in place of many that are the same."""
    for is_changed, group in groupby(lines, lambda line: bool(line.change)):
        run = list(group)
        if is_changed:
            yield from sorted(run, key=lambda line: (line.is_remark, line.change == "+"))
        elif (folded := len(run) - 2 * _CONTEXT) > 2 * _CONTEXT:
            yield from run[:_CONTEXT]
            spans = frozenset(line.span for line in run)
            yield _Line(f"{folded:,} lines are the same", None, "…", True, spans)
            yield from run[-_CONTEXT:]
        else:
            yield from run
