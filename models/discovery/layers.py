"""From `--granularity` and `--layers` to layers with a name, a layout and a depth."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Literal

import torch

from invariscope.errors import InputError, errors_for_python, nearest, some
from invariscope.models.blame import as_network_error
from invariscope.models.descriptions import Backbone, Layer, Layout, Point
from invariscope.models.discovery.blocks import Blocks
from invariscope.models.discovery.layouts import EXAMPLES, Layouts
from invariscope.models.discovery.probe import Seen, Trace, probe
from invariscope.models.taps import eager, evaluating, uncompiled

GRANULARITIES = ("block", "subblock", "layer")

Points = dict[str, Point]


@dataclass(frozen=True)
class Choice:
    """The layers that the options chose in one network, and what else they could have chosen."""

    layers: list[Layer]
    """The chosen layers, in the order in which they run."""
    unmatched: list[str]
    """The patterns that name nothing here. Another model of the run may have them."""
    extras: list[str]
    names: list[str]
    """Everything that a pattern could have named."""
    tapped: list[Layer]
    """The chosen layers, and those that measures asked for by name, in the order in which they run."""


@errors_for_python(keep_flags=True)
def find_layers(
    module: torch.nn.Module,
    size: tuple[int, int],
    layers: Sequence[str] | None = None,
    *,
    granularity: str = "block",
    layout: str | Mapping[str, str] | None = None,
) -> list[Layer]:
    """Find the layers of a network of your own, for the callbacks to watch. The network is left as it was.

    Args:
        module: takes a batch of RGB images, (B, 3, H, W).
        size: their height and width.
        layers: layer names or module paths, with wildcards; by default all at the granularity.
        granularity: `block`, `subblock` or `layer`.
        layout: as in a config, where the axes or the leading tokens are in doubt.

    Examples:
        >>> [(layer.name, layer.widths) for layer in find_layers(torch.nn.Conv2d(3, 4, 3), (8, 8))]
        [('output', {'pooled': 4, 'raw': 144})]
    """
    if granularity not in GRANULARITIES:
        raise InputError(f"There is no granularity {granularity!r}. {nearest(granularity, GRANULARITIES)}")
    backbone = Backbone(uncompiled(module), channels_last=False)
    what = f"on images of {size[0]}x{size[1]}"
    with evaluating(module), eager(), as_network_error(backbone.module, what, "Check the size."):
        trace = probe(backbone, size)
    choice = choose(backbone, trace, granularity, [layers] if isinstance(layers, str) else layers, layout)
    if choice.unmatched:
        raise no_such_layer(choice.unmatched[0], choice.names)
    return choice.layers


def no_such_layer(pattern: str, names: Sequence[str]) -> InputError:
    """Make the error for a pattern that matches no layer, offering the nearest names."""
    return InputError(
        f"--layers: no layer or module matches {pattern!r}. {nearest(pattern, names)}\n"
        "`invariscope layers --model M` lists them."
    )


def choose(
    backbone: Backbone,
    trace: Trace,
    granularity: str,
    patterns: Sequence[str] | None,
    layout: str | Mapping[str, str] | None,
    asked_names: Sequence[str] = (),
) -> Choice:
    """Pick a traced network's layers by granularity and patterns, and give each its layout and its depth.

    `asked_names` are layers that measures need. They are tapped too, if the network has them and their weights.
    """
    blocks = Blocks(trace, Layouts(trace, layout))
    at = backbone.named or blocks.listed
    listed = at(granularity)
    extras = blocks.extras()
    if absent := [name for name, point in listed.items() if point not in trace.points]:
        raise InputError(f"With these args the network lacks the layers {some(absent)}.")
    named = {name: point for other in GRANULARITIES for name, point in at(other).items()} | extras
    paths = {blocks.name(call): call.output.point for call in blocks.calls if call.output}
    chosen = {} if patterns else listed
    unmatched = []
    for pattern in patterns or ():
        found = _match(pattern, listed, named, paths)
        chosen |= found
        unmatched += [] if found else [pattern]

    # A layer from outside the list joins it, unless it is a listed one under another name.
    places = {_place(trace.points[point]): trace.points[point] for point in listed.values()}
    places = {_place(trace.points[point]): trace.points[point] for point in chosen.values()} | places
    row = sorted(places, key=lambda place: places[place].order)
    layers = []
    for name, point in sorted(chosen.items(), key=lambda item: trace.points[item[1]].order):
        seen = trace.points[point]
        index = row.index(_place(seen))
        step = _step(blocks, places[row[index - 1]], seen) if index else ""
        before, depth = (max(0, position) / max(1, len(row) - 1) for position in (index - 1, index))
        first = next(places[place] for place in row if places[place].shape == seen.shape)
        layers.append(Layer(name, point, _layout(blocks, name, seen, first), _shape_of_one(seen), depth, step, before))

    # A layer that only a measure asks for stays out of the row, so that it changes no other layer's depth.
    tapped = list(layers)
    for name in dict.fromkeys(name for name in asked_names if layers and name in named and name not in chosen):
        seen = trace.points[named[name]]
        if backbone.missing.isdisjoint(trace.weights_until(seen.point)):
            n_earlier = sum(other.order <= seen.order for other in places.values())
            depth = max(0, n_earlier - 1) / (len(row) - 1) if len(row) > 1 else 1.0
            tapped.append(Layer(name, named[name], _layout(blocks, name, seen, seen), _shape_of_one(seen), depth))
    if _ends_in_embedding(backbone.module):
        layers, tapped = (
            [replace(each, is_embedding=each.name == "logits") for each in group] for group in (layers, tapped)
        )
    tapped.sort(key=lambda layer: trace.points[layer.point].order)
    return Choice(layers, unmatched, list(extras), [*named, *paths], tapped)


def _ends_in_embedding(module: torch.nn.Module) -> bool:
    """Say whether a library's network ends in a projection for an embedding, which looks just like a classifier.

    timm keeps the image towers of CLIP and its kin as classifiers with as many classes as the embedding is wide. That
    is always a multiple of 128, which none of its sets of classes is.
    """
    if isinstance(recipe := getattr(module, "pretrained_cfg", None), dict):
        width = recipe.get("num_classes") or 0
        return bool(width and width % 128 == 0 and width == getattr(module, "num_classes", None))
    return type(module).__module__.startswith("transformers.") and "Classification" not in type(module).__name__


def choose_among(layers: Sequence[Layer], patterns: Sequence[str] | None) -> Choice:
    """Pick, from the layers that a backbone states itself, those that the patterns name."""
    points = {layer.name: layer.point for layer in layers}
    found = {pattern: _match(pattern, points, {}, {}) for pattern in patterns or ["*"]}
    chosen = [layer for layer in layers if any(layer.name in names for names in found.values())]
    return Choice(chosen, [pattern for pattern, names in found.items() if not names], [], list(points), chosen)


def _shape_of_one(seen: Seen) -> tuple[int, ...]:
    """Give the shape that an activation has for a batch of one image."""
    return tuple(1 if axis == seen.batch else length for axis, length in enumerate(seen.shape))


def _place(seen: Seen) -> tuple[int, int]:
    """Identify the tensor that was seen.

    A block's output, its last module's output and the next block's input share this.
    """
    return seen.mark.serial, seen.clock


def _match(pattern: str, listed: Points, named: Points, paths: Points) -> Points:
    """Find the points that a pattern names, in the narrowest sense that finds any.

    So `B*` stays within the granularity, and `layer*` does not reach inside the blocks.
    """
    alongside = {path: point for path, point in paths.items() if path.count(".") == pattern.count(".")}
    for fold in (str, str.casefold):
        for group in (listed if pattern == "*" else alongside | listed, named, paths):
            found = {
                name: point
                for name, point in group.items()
                if any(fnmatchcase(fold(text), fold(pattern)) for text in (name, name.partition("#")[0]))
            }
            if found:
                return found
    return {}


def _layout(blocks: Blocks, name: str, seen: Seen, first: Seen) -> Layout:
    """Work out which axes of a layer are channels and which are positions. Refuse a layer where that is in doubt."""
    layout = blocks.layouts.find(seen)
    if isinstance(layout, str):
        shape = ", ".join("N" if axis == seen.batch else str(n) for axis, n in enumerate(seen.shape))
        has_layout = seen.batch is not None and len(seen.shape) < 5
        advice = f"Give `layout` (--layout {EXAMPLES}), or choose" if has_layout else "Choose"
        layouts = ((call, blocks.layouts.find(call.output), call.output.shape) for call in blocks.calls if call.output)
        clear = [
            call
            for call, found_layout, shape in layouts
            if isinstance(found_layout, Layout) and found_layout.patches(shape) > 1
        ]
        outer = min(reversed(clear), key=lambda call: (not call.children, call.path.count(".")), default=None)
        example = f", such as --layers {blocks.name(outer)}" if outer else ""
        raise InputError(
            f"The layer {name} (module {seen.point.path!r}) has the shape ({shape}), and {layout}.\n"
            f"{advice} other --layers. A network with several streams, such as CrossViT, has no one list of layers: "
            f"name modules whose axes are clear{example}"
        )
    tokens = blocks.holds_tokens(layout, seen)
    return replace(
        layout, tokens=tokens, cls=layout.cls if tokens else None, grid=blocks.layouts.grid(layout, seen, first)
    )


def _step(blocks: Blocks, before: Seen, seen: Seen) -> Literal["", "attends", "subsamples"]:
    """Say whether the network subsamples or attends between two layers. It is "" if it does neither."""
    old = blocks.layouts.find(before)
    new = blocks.layouts.find(seen)
    if isinstance(old, Layout) and isinstance(new, Layout) and new.patches(seen.shape) < old.patches(before.shape):
        return "subsamples"
    return "attends" if blocks.attends(before, seen) else ""
