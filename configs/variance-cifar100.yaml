# The variance study (Park and Kim, ICLR 2022, figure 9) on CIFAR-100's test split.
stimuli: builtin:cifar100
measures: [variance]
granularity: subblock
models:
  - {model: resnet50-cifar}
  - {model: vit-ti-cifar}
