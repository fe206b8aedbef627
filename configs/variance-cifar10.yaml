# The variance study on CIFAR-10's test split. The default checkpoints were trained on CIFAR-100.
stimuli: builtin:cifar10
measures: [variance]
granularity: subblock
models:
  - {model: resnet50-cifar, mean: [0.4914, 0.4822, 0.4465], std: [0.2023, 0.1994, 0.2010]}
  - {model: vit-ti-cifar, mean: [0.4914, 0.4822, 0.4465], std: [0.2023, 0.1994, 0.2010]}
