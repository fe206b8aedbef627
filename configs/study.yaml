# The texture study (Fengtong Du): its six models at its sizes, and the finer VGG16 and ResNet50 curves.
# Its images are not public: pass yours with --stimuli.
measures: [invariance, correlation]
models:
  - {model: alexnet, size: 64x264}
  - {model: vgg16, size: 64x264}
  - {model: vgg16, size: 64x264, granularity: layer, label: vgg16 by layer}
  - {model: resnet50, size: 64x264}
  - {model: resnet50, size: 64x264, granularity: subblock, label: resnet50 by subblock}
  - {model: resnet50, size: 64x264, granularity: layer, label: resnet50 by layer}
  - {model: vit, size: 64x256}
  - {model: dinov1, size: 64x256}
  - {model: dinov3, size: 64x256}
