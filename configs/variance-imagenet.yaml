# The variance study on ImageNet models. Pass a folder of images with --stimuli.
stimuli: required
measures: [variance]
granularity: subblock
models:
  - {model: resnet50}
  - {model: vit}
