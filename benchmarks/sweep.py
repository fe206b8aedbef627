"""Run untrained models of many families with no setting by hand, and check each tap against its library.

    python benchmarks/sweep.py [WORD…]

The reference for timm is `forward_intermediates`, for transformers `hidden_states`, and for torchvision
`create_feature_extractor`. Where the library does not say what the axes are, this file does.
"""

import sys
import tempfile
import warnings
from collections import Counter

import torch
import transformers
from torchvision.models.feature_extraction import create_feature_extractor

from invariscope import InputError
from invariscope.models.backbone import examine, in_format, load_backbone
from invariscope.models.descriptions import ModelSpec
from invariscope.models.taps import run_to, tap

# A name, then the axes of its layers and its number of leading tokens.
TORCHVISION = [
    *((name, "NCHW", 0) for name in ("resnet18", "vgg11_bn", "densenet121", "efficientnet_b0", "convnext_tiny")),
    *((name, "NCHW", 0) for name in ("mobilenet_v3_small", "regnet_y_400mf", "squeezenet1_1", "googlenet")),
    *((name, "NCHW", 0) for name in ("shufflenet_v2_x0_5", "inception_v3", "maxvit_t")),
    ("vit_b_32", "NTC", 1),
    ("swin_t", "NHWC", 0),
]
TIMM = [
    *("resnet50", "efficientnetv2_rw_t", "convnextv2_atto", "nfnet_l0", "ghostnet_100", "repvgg_a0"),
    *("vit_tiny_patch16_224", "deit_tiny_distilled_patch16_224", "vit_small_patch14_reg4_dinov2"),
    *("vit_wee_patch16_reg1_gap_256", "vit_base_patch16_siglip_224", "beit_base_patch16_224"),
    *("eva02_tiny_patch14_224", "cait_xxs24_224", "xcit_nano_12_p16_224", "vit_tiny_r_s16_p8_224"),
    *("swin_tiny_patch4_window7_224", "swinv2_tiny_window8_256", "pvt_v2_b0", "twins_svt_small", "davit_tiny"),
    *("hiera_tiny_224", "mvitv2_tiny", "pit_ti_224", "levit_128s", "crossvit_tiny_240"),
    *("mixer_s32_224", "resmlp_12_224", "gmlp_ti16_224", "poolformer_s12"),
    *("coatnet_nano_rw_224", "mobilevit_xxs", "efficientformer_l1", "fastvit_t8"),
]
SMALL = {"hidden_size": 96, "num_hidden_layers": 4, "num_attention_heads": 3, "intermediate_size": 192}
HUGGING_FACE = [
    ("vit", SMALL, "NTC", 1),
    ("deit", SMALL, "NTC", 2),
    ("dinov2", SMALL, "NTC", 1),
    ("dinov2_with_registers", SMALL, "NTC", 5),
    ("dinov3_vit", SMALL | {"num_register_tokens": 4}, "NTC", 5),
    ("clip", {"vision_config": SMALL, "text_config": SMALL}, "NTC", 1),
    ("siglip", {"vision_config": SMALL, "text_config": SMALL}, "NTC", 0),
    ("ijepa", SMALL, "NTC", 0),
    ("vit_mae", SMALL, "NTC", 1),
    ("resnet", {}, "NCHW", 0),
    ("convnext", {}, "NCHW", 0),
    ("swin", {}, "NTC", 0),
    ("segformer", {}, "NCHW", 0),
]


def as_positions(activation, axes, leading):
    if activation.ndim == 4 and axes == "NCHW":
        activation = activation.permute(0, 2, 3, 1)
    return activation.flatten(1, -2)[:, leading:]


def torchvision_reference(network, layers, images, axes, leading):
    names = {layer.point.path: layer.name for layer in layers if layer.point.side == "output"}
    if "embed" in [layer.name for layer in layers]:
        names["encoder.dropout"] = "embed"
    outputs = create_feature_extractor(network.module, names)(images)
    return [as_positions(value, axes, leading) for value in outputs.values()]


def timm_reference(network, layers, images):
    """Its intermediates are NCHW maps without the leading tokens. It has none for the embedding: get that."""
    module, found = network.module, []
    if layers[0].name == "embed":
        module.blocks[0].register_forward_pre_hook(lambda _, args: found.append(args[0].clone()))
    maps = module.forward_intermediates(images, intermediates_only=True, output_fmt="NCHW")
    maps = [as_positions(value, "NCHW", 0) for value in maps]
    if layers[0].name == "patch_embed":
        maps.insert(0, module.patch_embed(images)[0])
    return [tokens[:, -maps[0].shape[1] :] for tokens in found] + maps


def same(tapped, expected):
    """Hiera keeps its tokens in an order of its own, on which no measure depends."""
    if tapped.shape != expected.shape:
        return False
    orders = [(tapped, expected), (tapped.sort(1).values, expected.sort(1).values)]
    return any((a - b).abs().max() <= 1e-5 * b.abs().max() for a, b in orders)


def hub_reference(network, layers, images, axes, leading):
    states = network.module(images, output_hidden_states=True).hidden_states
    return [as_positions(value, axes, leading) for value in states]


@torch.no_grad()
def check(model, reference, *arguments):
    request = ModelSpec(model, weights="random")
    network = load_backbone(request)
    try:
        backbone = examine(network, request)
    except InputError as error:
        return "refused", str(error).splitlines()[0]
    layers, tapped = backbone.choice.layers, {}
    images = torch.randn(2, 3, *backbone.preprocessing.size)

    def keeper(layer):
        return lambda value: tapped.update({layer.name: layer.layout.arrange(value)[:, layer.layout.leading :].clone()})

    with tap(network.module, [(layer.point, keeper(layer)) for layer in layers]):
        run_to(in_format(network, backbone.channels_last), images, layers[-1].point)
    expected = reference(network, layers, images.contiguous(memory_format=torch.channels_last), *arguments)
    if layers[0].name == "embed" and reference is not torchvision_reference and len(tapped) != len(expected):
        return "WRONG", f"{len(tapped)} layers, where the library has {len(expected)}"
    for name, values in tapped.items():
        if not any(same(values, other) for other in expected):
            return "WRONG", f"{name} {tuple(values.shape)} is none of the library's"
    last = layers[-1]
    kind = "tokens" if last.layout.tokens else "maps"
    return "equal", f"{len(layers)}, `{layers[0].name}` to `{last.name}`, {last.layout} {kind}"


def main(words):
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        jobs = [(f"torchvision/{name}", None, torchvision_reference, *rest) for name, *rest in TORCHVISION]
        jobs += [(f"timm/{name}", None, timm_reference) for name in TIMM]
        jobs += [(f"hf/{kind}", (kind, shape), hub_reference, *rest) for kind, shape, *rest in HUGGING_FACE]
        outcomes = []
        print("| model | taps | layers |\n| --- | --- | --- |")
        for name, configuration, *how in jobs:
            if words and not any(word in name for word in words):
                continue
            if configuration:
                transformers.AutoConfig.for_model(configuration[0], **configuration[1]).save_pretrained(folder)
            outcome, detail = check(f"hf/{folder}" if configuration else name, *how)
            outcomes.append(outcome)
            print(f"| `{name}` | {outcome} | {detail} |", flush=True)
    print(f"\nOf {len(outcomes)}: {dict(Counter(outcomes))}")
    return "WRONG" in outcomes or outcomes.count("equal") < 0.9 * len(outcomes)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
