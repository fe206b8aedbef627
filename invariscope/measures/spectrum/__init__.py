"""The spatial frequencies in a layer's feature maps."""
