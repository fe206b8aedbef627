"""The presets' names on the Hugging Face hub. A report gives them without loading a model."""

HUB_NAMES = {
    "vit": "google/vit-base-patch16-224",
    "dinov1": "facebook/dino-vitb16",
    "dinov1-b8": "facebook/dino-vitb8",
    "dinov3": "facebook/dinov3-vitb16-pretrain-lvd1689m",
}
