"""How much a layer's feature maps vary over their positions."""
