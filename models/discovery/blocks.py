"""Finds a network's layers at each granularity, from the trace of its forward pass."""

import itertools
from collections import Counter
from collections.abc import Iterator

import torch

from invariscope.errors import notify
from invariscope.models.descriptions import Layout, Point
from invariscope.models.discovery.layouts import Layouts
from invariscope.models.discovery.probe import Call, Seen, Trace

_MOST_STAGES = 12


class Blocks:
    """Recognises the stages of a CNN, or the blocks of a transformer, among the module calls of a trace."""

    def __init__(self, trace: Trace, layouts: Layouts) -> None:
        self.trace = trace
        self.layouts = layouts
        self.calls = [call for call in trace.root.walk() if call.output]
        self.repeats = Counter(call.path for call in self.calls)
        self.declared = self._declared_stages()
        blocks = [block for stack in self._stacks(trace.root) for block in stack]
        # Two idle modules in a row, such as dropout, are no blocks beside real ones.
        blocks = [block for block in blocks if block.children] or [b for b in blocks if _is_numbered(b)]
        inside = {id(inner) for block in blocks for child in block.children for inner in child.walk()}
        streams = [call for call in self.calls if id(call) not in inside and self._channels_last(call)]
        self.grid_shrinks = any(len(self._grids(calls)) > 1 for calls in (streams, self.declared))
        declared = {id(call) for call in self.declared}
        if declared and declared <= {id(block) for block in blocks}:  # a head may have blocks too
            blocks = [block for block in blocks if id(block) in declared]
        self.transformer = [] if self.grid_shrinks else blocks

    def holds_tokens(self, layout: Layout, seen: Seen) -> bool:
        """Say whether an activation is a transformer's tokens.

        A transformer whose grid shrinks counts as feature maps.
        """
        if self.grid_shrinks or not layout.axes.endswith("C") or layout.patches(seen.shape) + layout.leading == 1:
            return False
        return "T" in layout.axes or bool(self.transformer)

    def listed(self, granularity: str) -> dict[str, Point]:
        """Map the name of each layer at this granularity to its point in the forward pass, in the order of running."""
        if self.transformer:
            return dict(self._transformer_layers(halves=granularity != "block"))
        stages = self.declared or self._found_stages(coarse=granularity == "block")
        if granularity != "block":
            stages = [call for stage in stages for call in self._opened(stage)]
        return {self.name(call): _output(call).point for call in stages}

    def extras(self) -> dict[str, Point]:
        """Find the layers that only `--layers` can ask for: `final`, `fc6`, `fc7` and `logits`."""
        found = {}
        if self.transformer or self.grid_shrinks:
            last = self.trace.points[list(self.listed("block").values())[-1]]
            norms = (call for call in self.calls if _is_norm(call) and _output(call).order > last.order)
            if (final := next(norms, None)) and _output(final).shape == last.shape:
                found["final"] = _output(final).point
        leaves = [call for call in self.calls if not call.children and len(_output(call).shape) == 2]
        dense = [
            after
            for before, after in itertools.pairwise(leaves)
            if isinstance(before.module, torch.nn.Linear) and isinstance(after.module, torch.nn.ReLU)
        ]
        if len(dense) == 2:
            found |= {"fc6": _output(dense[0]).point, "fc7": _output(dense[1]).point}
        result = self.trace.root.output
        weighted = [call for call in self.calls if not call.children and list(call.module.parameters())]
        if result and len(result.shape) == 2 and weighted and not _is_norm(weighted[-1]):
            head = _output(weighted[-1])
            if head.shape[:2] == result.shape:
                found["logits"] = head.point if result.mark.squashed else result.point
        return found

    def name(self, call: Call) -> str:
        """Name a call by its module's path.

        The second call of a module that runs several times is named like `relu#2`.
        """
        path = call.path or "output"
        return f"{path}#{_output(call).point.call + 1}" if self.repeats[call.path] > 1 else path

    def attends(self, after: Seen, until: Seen) -> bool:
        """Say whether an attention module runs between two activations."""
        return any(_is_attention(call) and after.order < _output(call).order <= until.order for call in self.calls)

    def _transformer_layers(self, halves: bool) -> Iterator[tuple[str, Point]]:
        """Yield the names and points of the embedding and of each block, or with `halves` of each half block."""
        assert self.transformer[0].input
        yield "embed", self.transformer[0].input.point
        for number, block in enumerate(self.transformer, 1):
            middle = _between_additions(block) if halves else None
            if middle:
                yield f"B{number}.{'attn' if any(map(_is_attention, block.walk())) else 'mix'}", middle.point
            yield f"B{number}.mlp" if middle else f"B{number}", _output(block).point

    def _stacks(self, call: Call) -> Iterator[list[Call]]:
        """Yield the outermost rows of like blocks in which each takes the previous one's result and keeps its shape."""
        for _, like in itertools.groupby(call.children, lambda child: (type(child.module), _keeps_shape(child))):
            row = list(like)
            if self._is_stack(row):
                yield row
            else:
                for child in row:
                    yield from self._stacks(child)

    def _is_stack(self, row: list[Call]) -> bool:
        """Say whether a row of calls of one type is a transformer's stack of blocks."""
        if not _keeps_shape(row[0]) or not (self._channels_last(row[0]) or self._is_sequence_in_doubt(row[0])):
            return False
        if len(row) > 1:
            pairs = itertools.pairwise(row)
            return all(b.input and _output(a).mark.serial == b.input.mark.serial for a, b in pairs)
        holder, _, index = row[0].path.rpartition(".")
        only = index == "0" and len(list(self.trace.root.module.get_submodule(holder).children())) == 1
        return only and bool(row[0].children)

    def _is_sequence_in_doubt(self, call: Call) -> bool:
        """Say whether a call gives three axes that could be tokens, but whose layout could not be found."""
        seen = _output(call)
        return len(seen.shape) == 3 and _is_spatial(call) and isinstance(self.layouts.find(seen), str)

    def _channels_last(self, call: Call) -> bool:
        """Say whether a call's output has several positions and its channels on the last axis, as tokens do."""
        layout = self.layouts.find(_output(call))
        return isinstance(layout, Layout) and layout.axes.endswith("C") and layout.patches(_output(call).shape) > 1

    def _grids(self, calls: list[Call]) -> set[int]:
        """Collect the distinct numbers of spatial positions among these calls' outputs."""
        layouts = ((self.layouts.find(seen), seen) for seen in map(_output, calls))
        return {layout.patches(seen.shape) for layout, seen in layouts if isinstance(layout, Layout)}

    def _declared_stages(self) -> list[Call]:
        """List the calls of the stages that timm's `feature_info` declares.

        The list is empty unless all of them run.
        """
        by_path = {call.path: call for call in self.calls}
        paths = [entry.get("module") for entry in getattr(self.trace.root.module, "feature_info", None) or ()]
        if not all(path and path in by_path for path in paths):
            return []
        return sorted((by_path[path] for path in set(paths)), key=lambda call: _output(call).order)

    def _found_stages(self, coarse: bool) -> list[Call]:
        """Infer a CNN's stages from its module calls. With `coarse`, a long list keeps the last block of each size."""
        root = self.trace.root
        stages = self._parts(root)
        while len(stages) == 1 and (parts := self._parts(stages[0])):
            stages = parts
        stages = [call for call in stages if not _only_permutes(call)] or stages
        if self.grid_shrinks and len(stages) > 1 and _is_norm(stages[-1]):
            stages.pop()  # a transformer's last norm is `final`
        if not stages:  # a network of vectors, or a single module
            return [call for call in root.children or [root] if call.output]
        many = coarse and sum(not _only_follows(call) for call in stages) > _MOST_STAGES
        kept = [
            call
            for call, after in itertools.pairwise(stages)
            if _output(call).shape != _output(after).shape or not (many or (_only_follows(after) and not call.children))
        ]
        if many and not kept:  # one long row of equal blocks has no stages to stand for them
            return self._found_stages(coarse=False)
        if many:
            notify("Only the last block of each size is listed. --granularity subblock lists all.")
        return [*kept, stages[-1]]

    def _parts(self, call: Call) -> list[Call]:
        """List a call's children that give feature maps.

        A child that spans three resolutions is replaced by its own parts.
        """
        parts = []
        for child in call.children:
            inner = [] if _is_attention(child) and _is_spatial(child) else self._parts(child)
            parts += [child] if _is_spatial(child) and len(self._grids(inner)) < 3 else inner
        return parts

    def _opened(self, stage: Call) -> list[Call]:
        """List a stage's repeated blocks, and then the stage itself unless its output is that of the last block."""
        blocks = _repeated(stage)
        if blocks and _output(blocks[-1]).clock == _output(stage).clock:
            return blocks
        return [*blocks, stage]


def _output(call: Call) -> Seen:
    """Return the output of a call that is known to have one."""
    assert call.output
    return call.output


def _keeps_shape(call: Call) -> tuple[int, ...] | None:
    """Return the shape that a call's input and output share, or None if they differ."""
    return call.input.shape if call.input and call.output and call.input.shape == call.output.shape else None


def _is_spatial(call: Call) -> bool:
    """Say whether a call's output has channels and several positions for each image, as maps and tokens do."""
    seen = call.output
    return bool(seen and seen.batch is not None and len(seen.shape) < 5 and sum(n > 1 for n in seen.shape) > 2)


def _is_numbered(call: Call) -> bool:
    """Say whether a call's module is named by a number, as the members of a Sequential or a ModuleList are."""
    return call.path.rpartition(".")[2].isdigit()


def _only_permutes(call: Call) -> bool:
    """Say whether a call merely reorders the axes of its input."""
    before, after = call.input.shape if call.input else (), _output(call).shape
    return before != after and sorted(before) == sorted(after) and not list(call.module.parameters())


def _is_norm(call: Call) -> bool:
    """Say whether a call is of a normalisation layer, judging by the name of its class."""
    return "norm" in type(call.module).__name__.lower() and not call.children


def _is_attention(call: Call) -> bool:
    """Say whether a call is of an attention module, judging by the name of its class."""
    name = type(call.module).__name__.lower()
    return "attention" in name or "attn" in name


def _only_follows(call: Call) -> bool:
    """Say whether a call is a norm, an activation or dropout, which merely completes the layer before it."""
    weights = call.module.parameters()
    return bool(_keeps_shape(call)) and not call.children and all(weight.ndim < 2 for weight in weights)


def _repeated(call: Call) -> list[Call]:
    """Find the outermost numbered blocks inside a call, such as the residual blocks of a ResNet's stage."""
    numbered = [child for child in call.children if _is_numbered(child)]
    blocks = [c for c in numbered if c.children and _is_spatial(c) and not isinstance(c.module, torch.nn.Sequential)]
    return blocks or [block for child in call.children for block in _repeated(child)]


def _between_additions(block: Call) -> Seen | None:
    """Find a transformer block's residual stream after attention, or return None if it has no such point.

    That is a sum with the block's input, which a later module reads and to which the block's last result is added.
    """
    assert block.input
    for child in block.children:
        seen = child.input
        if (
            seen
            and seen.mark.serial in _output(block).mark.addends
            and block.input.mark.serial in seen.mark.addends
            and seen.shape == block.input.shape
        ):
            return seen
    return None
